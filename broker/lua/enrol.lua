-- uses: claim
-- Registers a worker on a new link. Returns the time, and the tasks that the broker says it holds: that is how it
-- learns of a claim whose reply was lost, or that its tasks were given up.
-- The worker names the tasks that it has. It takes any that are queued: a stock RQ worker has popped the job
-- already, or Redis has rolled back to before the claim.
local name, link, plan = unpack(ARGV, 1, 3)
even_when_full()
stamp_format()
call('HSET', WORKER .. name, 'plan', plan, 'link', link)
call('HINCRBY', WORKER .. name, 'beat', '1')
call('SADD', WORKERS, name)
for index = 4, #ARGV do
  local task = load(ARGV[index])
  if task and task.phase == 'queued' then
    dequeue(task)
    start(task, name, decode(plan), 'own')
  end
end
return {now(), call('SMEMBERS', HELD .. name)}
