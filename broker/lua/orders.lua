include('tasks')
local task = load(id)
if not is_run_by(task, worker, number) then return false end
even_when_full()
if inputs_had > (task.inputsGone or 0) then
  if not task.retries then call('LTRIM', INPUT .. id, inputs_had - (task.inputsGone or 0), -1) end
  task.inputsGone = inputs_had
  save(task)
end
-- The reply to its claim was lost, and the task starts only now.
if not has_started and now() - task.attempt.startedAt > 1000 then
  task.attempt.startedAt = now()
  save(task)
  publish(task)
end
if has_started and not task.retries then call('HDEL', TASK .. id, 'env') end
local stored = has_started and {false, false} or call('HMGET', TASK .. id, 'spec', 'env')
-- A task that may be tried again keeps the inputs that it has had.
local first = task.retries and task.inputsGone or 0
return {{encode(task), stored[1], stored[2]}, room > 0 and call('LRANGE', INPUT .. id, first, first + room - 1) or {}}
