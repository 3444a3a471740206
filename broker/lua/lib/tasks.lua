-- A task's state, its record, and its place in its session's list.

local function load(id)
  local stored = call('HGET', TASK .. id, 'state')
  return stored and decode(stored)
end

local function save(task) call('HSET', TASK .. task.id, 'state', encode(task)) end

local function move(task, event)
  task.phase = TRANSITIONS[task.phase][event] or error('a ' .. task.phase .. ' task cannot ' .. event)
end

local function is_subagent(task) return task.kind == 'subagent' end

-- With a `number`, only in that attempt.
local function is_run_by(task, worker, number)
  local attempt = task and task.phase == 'started' and task.attempt
  return attempt and attempt.worker == worker and (not number or number == (attempt.number or 1))
end

local function record_of(task)
  local attempt, null = task.attempt or task.map or {}, cjson.null
  local facts = encode({
    id = task.id, kind = task.kind, toolCallId = task.toolCallId, launchedBy = task.launchedBy, name = task.name or '',
    agent = task.agent or null, delivers = task.delivers, triggersRun = task.triggersRun, persistent = task.persistent,
    wakeCapable = task.wakeCapable, user = task.user, queue = task.queue, status = STATUS[task.phase],
    outcome = task.reason and {kind = OUTCOME_KIND[task.reason], reason = task.reason} or null,
    host = attempt.host or null, itemCount = task.map and task.map.total,
    unreachableSince = attempt.unreachableSince and not task.reason and tonumber(attempt.unreachableSince) or nil,
    lateOutcome = task.lateReason and {kind = OUTCOME_KIND[task.lateReason], reason = task.lateReason},
  })
  -- These are digits already, and cjson is slow to write a number.
  return string.sub(facts, 1, -2) .. ',"seq":' .. task.seq .. ',"createdAt":' .. task.createdAt
    .. ',"startedAt":' .. (attempt.startedAt or 'null') .. ',"endedAt":' .. (task.endedAt or 'null') .. '}'
end

-- A pair of whole values, for `decode_result`. An ending never goes through cjson, which would round its numbers.
local function result_of(task, ending, record)
  ending = ending or call('HGET', TASK .. task.id, task.reason and 'ending' or 'progress') or 'null'
  record = record or record_of(task)
  if task.earlier then record = string.sub(record, 1, -2) .. ',"attempts":' .. encode(task.earlier) .. '}' end
  if task.lateReason then
    record = string.sub(record, 1, -2) .. ',"lateEnding":' .. call('HGET', TASK .. task.id, 'late') .. '}'
  end
  return '[' .. record .. ',' .. ending .. ']'
end

-- A wake-up for the waits of a task whose worker is out of touch.
local function unreachable_word(task) return 'unreachable ' .. task.attempt.unreachableSince .. ' ' .. task.attempt.host end

-- Returns the record, if the task is listed.
local function publish(task)
  if task.unlisted then return end
  local record = record_of(task)
  call('HSET', LIVE .. task.session, task.id, record)
  call('HINCRBY', REVISIONS, task.session, '1')
  return record
end

local function log_name(id, attempt) return attempt.number and id .. ':' .. attempt.number or id end

local function log_keys(name)
  local log = LOG .. name
  return {log .. ':out:head', log .. ':out:tail', log .. ':err:head', log .. ':err:tail',
    log .. ':order:head', log .. ':order:tail'}
end

local function start_expiry(task)
  call('PEXPIRE', TASK .. task.id, RETENTION_MS)
  call('PEXPIRE', RQ_JOB .. task.id, RETENTION_MS)
  if task.map then
    call('PEXPIRE', MAP_ITEMS .. task.id, RETENTION_MS)
    call('PEXPIRE', MAP_ENDED .. task.id, RETENTION_MS)
  end
  for number = 1, task.earlier and #task.earlier + 1 or 1 do
    local attempt = (task.earlier and task.earlier[number] or task).attempt
    if attempt and attempt.hasLog then
      for _, key in ipairs(log_keys(log_name(task.id, attempt))) do call('PEXPIRE', key, RETENTION_MS) end
    end
  end
end

-- Only terminal tasks count towards the list's cap, so a completing one is never dropped.
local function retire(task)
  start_expiry(task)
  if task.unlisted then return end
  local ended = ENDED .. (is_subagent(task) and 'subagent:' or 'shell:') .. task.session
  if call('RPUSH', ended, task.id) > LISTED_PER_KIND then call('HDEL', LIVE .. task.session, call('LPOP', ended)) end
end

local function wake_workers()
  for _, name in ipairs(call('SMEMBERS', WORKERS)) do wake(name, '') end
end

local function is_behind() return call('EXISTS', BACKLOG, UNTIDY) > 0 end

-- A job that someone has deleted is not brought back.
local function set_job_status(task, status)
  if call('HSET', RQ_JOB .. task.id, 'status', status) == 1 then call('DEL', RQ_JOB .. task.id) end
end

-- A started task uses a slot unless it is persistent or has `children`: a count of the tasks that it may wait for.
local function count_slot(task, change)
  local attempt = task.attempt
  local name = attempt.claimedBy or attempt.worker
  if not attempt.slot or (attempt.claimedBy and call('EXISTS', WORKER .. name) == 0) then return end
  local used = call('HINCRBY', WORKER .. name, attempt.slot, change)
  if attempt.claimedBy then
    -- A worker that was given up for lost, and came back, counts from nothing.
    if used < 0 then call('HSET', WORKER .. name, attempt.slot, '0') end
    wake(name, '')
  end
end

local function refuse_unknown(id)
  return redis.error_reply('UNKNOWN there is no task ' .. id .. '; <<action:list all tasks>> lists those of the last 7 days')
end
