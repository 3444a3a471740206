include('mail')
-- When a worker is heard from again.

-- Takes back all that was said of it being unreachable.
local function end_silence(worker)
  for id, session in pairs(decode(call('HGET', WORKER .. worker, 'notices'))) do
    withdraw(session, id)
    revise(session)
  end
  for _, id in ipairs(call('SMEMBERS', ASSIGNED .. worker)) do
    local task = load(id)
    if is_run_by(task, worker) and task.attempt.unreachableSince then
      task.attempt.unreachableSince = nil
      save(task)
      publish(task)
    end
  end
  call('HDEL', WORKER .. worker, 'unreachable', 'notices')
end

-- The task stays lost, since its session and its dependents have acted on that.
local function keep_late_outcome(task, worker, done)
  local attempt = task.attempt
  if done.reason == 'lost' or task.lateReason or not attempt then return end
  if attempt.worker ~= worker or (attempt.number or 1) ~= done.number then return end
  task.lateReason = done.reason
  if not done.log_in_result then attempt.outSize, attempt.errSize = done.out_size, done.err_size end
  call('HSET', TASK .. task.id, 'state', encode(task), 'late', done.ending)
  if call('HEXISTS', LIVE .. task.session, task.id) == 1 then publish(task) end
end
