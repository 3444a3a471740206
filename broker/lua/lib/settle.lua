include('mail', 'packs', 'chores')
-- How tasks end. One ending can bring others (children, dependents), so a script that ends any then does its chores.
local function ask_to_stop(ids, reason, origin, why)
  add_chore('stop', ids, {reason = reason, origin = origin, why = why})
end

local function cancel(ids, why) ask_to_stop(ids, 'cancelled', 'task-system', why) end

local function cancel_children(task)
  if task.children then cancel(call('SMEMBERS', CHILDREN .. task.id), 'its parent ' .. task.id .. ' was stopped') end
end

function acts.release(ids)
  for _, id in ipairs(ids) do
    local dependent = load(id)
    if dependent and dependent.phase == 'blocked' then
      dependent.blockers = dependent.blockers - 1
      if dependent.blockers == 0 and dependent.map then
        add_chore('open', {id})
      elseif dependent.blockers == 0 then
        include('queues')
        unblock(dependent)
      end
      save(dependent)
    end
  end
end

local function release_dependents(task, is_met)
  if not task.hasDependents then return end
  local ids = call('SMEMBERS', DEPENDENTS .. task.id)
  if is_met then add_chore('release', ids) else cancel(ids, 'its prerequisite ' .. task.id .. ' ended as ' .. task.reason) end
  call('UNLINK', DEPENDENTS .. task.id)
  task.hasDependents = nil
end

-- `set` is the prefix of the set in which the parent has the task.
local function leave_parent(task, set, id)
  local parent = call('SREM', set .. id, task.id) == 1 and load(id)
  if not parent then return end
  parent.children = parent.children > 1 and parent.children - 1 or nil
  if not parent.children and parent.phase == 'started' then count_slot(parent, '1') end
  save(parent)
end

local function charge_log(task)
  -- Even a tiny log costs Redis a stream, so none counts for less than that.
  local attempt, bytes = task.attempt, 1024
  for _, size in ipairs({attempt.outSize or 0, attempt.errSize or 0, attempt.orderSize or 0}) do
    bytes = bytes + math.min(size, REDIS_LOG_BYTES)
  end
  call('RPUSH', ENDED_LOGS, log_name(task.id, attempt) .. ' ' .. whole(bytes))
  local total = call('INCRBY', ENDED_LOG_BYTES, whole(bytes))
  while total > REDIS_LOG_BUDGET do
    local id, size = string.match(call('LPOP', ENDED_LOGS), '(%S+) (%d+)')
    call('UNLINK', unpack(log_keys(id)))
    total = call('DECRBY', ENDED_LOG_BYTES, size)
  end
end

local function finish_closing(session)
  call('HSET', SESSION .. session, 'state', 'closed')
  call('DEL', LIVE .. session, ENDED .. 'shell:' .. session, ENDED .. 'subagent:' .. session)
  call('ZREM', SESSIONS, session)
  call('HDEL', REVISIONS, session)
  for _, prefix in ipairs({SESSION, HISTORY, LEFT, MAIL, DELIVERY}) do call('PEXPIRE', prefix .. session, RETENTION_MS) end
end

local function leave_its_place(task, reason)
  local job_status = 'canceled'
  if task.phase == 'blocked' then
    call('SREM', BLOCKED, task.id)
    if task.earlier then call('ZREM', RETRYING, task.id) end
  elseif task.phase == 'queued' then
    strike_out(RQ_QUEUE .. task.queue, task.id)
    include('queues')
    leave_lane(task)
  elseif task.phase == 'mapping' then
    job_status = reason == 'completed' and 'finished' or reason == 'failed' and 'failed' or 'stopped'
  else
    call('SREM', ASSIGNED .. task.attempt.worker, task.id)
    if task.needs then call('SREM', BOOKED .. task.attempt.machine, task.id) end
    if task.children then call('UNLINK', AWAITED .. task.id) else count_slot(task, '-1') end
    call('ZREM', RQ_STARTED .. task.queue, task.id .. ':' .. task.attempt.worker)
    job_status = reason == 'completed' and 'finished' or OUTCOME_KIND[reason] == 'aborted' and 'stopped' or 'failed'
  end
  -- Here and not in a worker's batch, since a task can end with no worker, or with one that dies a moment later.
  set_job_status(task, job_status)
end

-- Writes the outcome, the list entry and the result message together.
local function settle(task, reason, ending)
  if task.retries and task.phase == 'started' and OUTCOME_KIND[reason] == 'failed' and not task.stop
    and (task.attempt.number or 1) <= task.retries then
    include('retry')
    return retry(task, reason, ending)
  end
  local is_owed = task.delivers and not task.unlisted
  -- First, so that if it fails nothing has changed and the worker can try again.
  if is_owed then post(task.session, 'result-' .. task.id, task.envelope, {task = task.id, role = 'result'}) end
  leave_its_place(task, reason)
  move(task, is_owed and 'owe' or 'end')
  task.reason, task.endedAt = reason, task.endedAt or now()
  withdraw(task.session, task.event)
  withdraw(task.session, task.ping)
  if task.envFile then call('ZREM', ENV_FILE_TASKS .. task.envFile, task.id) end
  task.envelope, task.envFile = nil, nil
  release_dependents(task, reason == 'completed')
  if task.stop or (reason ~= 'completed' and reason ~= 'failed') then cancel_children(task) end
  if task.parent then leave_parent(task, CHILDREN, task.parent) end
  if task.awaitedBy then
    for _, id in ipairs(task.awaitedBy) do leave_parent(task, AWAITED, id) end
  end
  local record = publish(task)
  if task.waiters then
    local result = result_of(task, ending, record)
    for token in pairs(task.waiters) do wake(token, result) end
  end
  local was_closing = task.closing and not task.unlisted
  if was_closing then task.unlisted = true end
  call('HSET', TASK .. task.id, 'state', encode(task), 'ending', ending)
  call('HDEL', TASK .. task.id, 'spec', 'env', 'progress', 'template', 'failures')
  if task.hasInput then call('DEL', INPUT .. task.id) end
  if task.hasWorkspace then release_packs(task.id) end
  if task.attempt and task.attempt.hasLog then charge_log(task) end
  if not is_owed or was_closing then retire(task) end
  if was_closing and call('HINCRBY', SESSION .. task.session, 'closing', '-1') == 0 then finish_closing(task.session) end
  if task.group then
    include('maps')
    end_item(task, ending)
  end
end

function acts.open(ids)
  include('maps')
  open_map(load(ids[1]))
end

-- A task that has not started ends here. For one that has, the request is stored and its worker is told.
function acts.stop(ids, stop)
  for _, id in ipairs(ids) do
    local task = load(id)
    if task and not task.reason and not task.stop then
      task.stop = stop
      if task.phase == 'started' then
        save(task)
        wake(task.attempt.worker, task.id)
        cancel_children(task)
      elseif task.phase == 'mapping' then
        save(task)
        add_chore('stop', call('SMEMBERS', GROUP .. id), stop)
      else
        settle(task, stop.reason, encode({output = '', killOrigin = stop.origin, error = stop.why}))
      end
    end
  end
end
