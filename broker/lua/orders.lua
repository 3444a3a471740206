-- uses: tasks
-- What a worker should know of a task that it holds: its state (with any request to stop) and new input.
-- The worker says how many inputs it has had, and how many more it has room for.
-- If it has not started the task, it also gets the spec and --env values.
local name, id, inputs_had, has_started = ARGV[1], ARGV[2], tonumber(ARGV[3]), ARGV[4] == '1'
local room = tonumber(ARGV[5])
local task = load(id)
if not task or task.phase ~= 'started' or task.worker ~= name then return false end
even_when_full()
if inputs_had > (task.inputsGone or 0) then
  call('LTRIM', INPUT .. id, inputs_had - (task.inputsGone or 0), -1)
  task.inputsGone = inputs_had
  save(task)
end
if has_started then call('HDEL', TASK .. id, 'env') end
local stored = has_started and {false, false} or call('HMGET', TASK .. id, 'spec', 'env')
return {encode(task), stored[1], stored[2], room > 0 and call('LRANGE', INPUT .. id, 0, room - 1) or {}}
