-- uses: claim
-- Takes one task whose job a stock RQ worker has already popped.
local name, id = ARGV[1], ARGV[2]
even_when_full()
local task, plan = load(id), call('HGET', WORKER .. name, 'plan')
if task and plan and task.phase == 'queued' then start(task, name, decode(plan)) end
return 1
