-- Puts a task whose attempt has failed back to wait for another. It is a part of settle.lua.
local FIRST_PAUSE_MS, LONGEST_PAUSE_MS = 1000, 60000

local function retry(task, reason, ending)
  local attempt, how, number = task.attempt, decode(ending), task.attempt.number or 1
  leave_its_place(task, reason)
  set_job_status(task, 'deferred')
  move(task, 'retry')
  task.earlier = task.earlier or {}
  task.earlier[number] = {
    number = number, reason = reason, host = attempt.host, startedAt = tonumber(attempt.startedAt),
    endedAt = tonumber(task.endedAt or now()), exitCode = how.exitCode, signal = how.signal, error = how.error,
    attempt = attempt,
  }
  if attempt.hasLog then charge_log(task) end
  -- What that attempt began ends with it.
  if task.children then
    cancel(call('SMEMBERS', CHILDREN .. task.id), 'its parent ' .. task.id .. ' is being tried again')
    call('UNLINK', CHILDREN .. task.id)
  end
  withdraw(task.session, task.ping)
  call('UNLINK', PATCH .. task.id)
  call('HDEL', TASK .. task.id, 'progress')
  task.attempt, task.children, task.asker, task.inputsGone, task.cost, task.endedAt = nil, nil, nil, nil, nil, nil
  call('SADD', BLOCKED, task.id)
  call('ZADD', RETRYING, whole(now() + math.min(FIRST_PAUSE_MS * 2 ^ (number - 1), LONGEST_PAUSE_MS)), task.id)
  save(task)
  publish(task)
  for token, mode in pairs(task.waiters or {}) do
    if mode == 'follow' then wake(token, 'output') end
  end
end
