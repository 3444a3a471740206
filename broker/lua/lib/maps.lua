include('feeding')
-- How a map begins and ends. It is a task that no worker takes: it is `mapping` while any of its items is unfinished.
local FED_FIRST, FAILURES_KEPT, TAIL_BYTES, NAME_BYTES = 8, 20, 1200, 200

local function end_map(task, tally)
  local stop = task.stop or {}
  local reason = stop.reason or tally.completed == tally.total and 'completed' or 'failed'
  local failures = call('HGET', TASK .. task.id, 'failures')
  tally.failures = failures and decode(failures) or nil
  call('SREM', MAPS, task.id)
  local exit_code = not stop.reason and (reason == 'completed' and 0 or 1) or nil
  local note = task.hasWorkspace and 'workspace: each item has its own changes, under the id ' .. task.id .. '.N' or nil
  settle(task, reason, encode({items = tally, exitCode = exit_code, killOrigin = stop.origin, error = stop.why, note = note}))
end

local function open_map(task)
  if not task or task.phase ~= 'blocked' then return end
  move(task, 'open')
  call('SREM', BLOCKED, task.id)
  call('SADD', MAPS, task.id)
  set_job_status(task, 'started')
  save(task)
  local _, tally = load_map(task.id)
  if tally.total == 0 then end_map(task, tally) else feed(task, tally, FED_FIRST) end
end

-- Both cut at the edge of a UTF-8 character.
local function head_of(text, size) return #text > size and string.match(string.sub(text, 1, size), '^(.*)[^\128-\191]') or text end
local function tail_of(text, size) return #text > size and string.match(string.sub(text, -size), '^[\128-\191]*(.*)') or text end

local function note_failure(task, child, ending)
  local stored, how = call('HGET', TASK .. task.id, 'failures'), decode(ending)
  local failures = stored and decode(stored) or {}
  failures[#failures + 1] = {
    number = child.item, item = head_of(child.name, NAME_BYTES), reason = child.reason, exitCode = how.exitCode,
    signal = how.signal, error = how.error, output = tail_of(how.output or '', TAIL_BYTES),
  }
  call('HSET', TASK .. task.id, 'failures', encode(failures))
end

local function end_item(child, ending)
  call('SREM', GROUP .. child.group, child.id)
  local task, tally = load_map(child.group)
  if not task then return end
  local attempt = child.attempt or {}
  local output = (attempt.outSize or 0) + (attempt.errSize or 0) == 0 and 'none' or attempt.logInResult and 'result' or 'log'
  call('RPUSH', MAP_ENDED .. task.id, whole(child.item) .. ' ' .. child.reason .. ' ' .. output)
  if child.attempt then call('DEL', RQ_JOB .. child.id) end  -- It would double what each item leaves in Redis.
  tally.open = tally.open - 1
  if child.reason == 'completed' then
    tally.completed = tally.completed + 1
  elseif not (child.stop and is_halted(task, tally)) then  -- One that was stopped with its map has not failed.
    tally.failed = tally.failed + 1
    if tally.failed <= FAILURES_KEPT then note_failure(task, child, ending) end
    if tally.failed == task.map.maxFails then
      cancel(call('SMEMBERS', GROUP .. task.id), 'its map reached its limit of failures')
    end
  end
  feed(task, tally)
  if tally.open == 0 then return end_map(task, tally) end
  for token, mode in pairs(task.waiters or {}) do
    if mode == 'follow' and call('EXISTS', WAKE_UPS .. token) == 0 and is_alive(token) then wake(token, 'output') end
  end
end
