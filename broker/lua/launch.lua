include('fence', 'jobs')
-- A claim looks at each of them.
local MOST_LANES = 200
local task = decode(state)

local function answer(launched, record)
  return {record or record_of(launched), call('EXISTS', RQ_QUEUE_WORKERS .. launched.queue)}
end

local repeated = load(task.id)
if repeated then return answer(repeated) end

local session = session_of(caller)
if not session.is_current then return refuse_replaced(session) end

local keyed = key and call('GET', KEYED .. key)
if keyed then
  local id, first_fingerprint = string.match(keyed, '(%S+) (%S+)')
  if first_fingerprint ~= fingerprint then
    return redis.error_reply('REFUSED that key already launched a different command, as ' .. id .. '; use another key')
  end
  local first = load(id)
  if first then return answer(first) end
end

if task.delivers and session.state and session.state ~= 'open' then
  return redis.error_reply('ENDED session ' .. session.id
    .. ' is closed, so no result could reach it; use another session, or <<option:no_notify>>')
end

local parent = task.parent and load(task.parent)
local root
if parent then
  if parent.stop then return redis.error_reply('REFUSED the parent task ' .. parent.id .. ' has been stopped') end
  task.depth, task.root = parent.depth, parent.root
  root = is_subagent(task) and task.root and (task.root == parent.id and parent or load(task.root))
else
  task.parent = nil
end
if is_subagent(task) then
  task.depth, task.root = (task.depth or 0) + 1, task.root or task.id
  if task.depth > TREE_DEPTH then
    return redis.error_reply('REFUSED subagents may nest ' .. whole(TREE_DEPTH) .. ' deep at most; do this work yourself')
  end
  if root and (root.launches or 1) >= TREE_LAUNCHES then
    return redis.error_reply('REFUSED this tree has used all ' .. whole(TREE_LAUNCHES) .. ' subagent launches; do this work yourself')
  end
end

if task.needs and call('ZCARD', LANES .. task.queue) >= MOST_LANES and call('EXISTS', key_of(lane_of(task), task.queue)) == 0 then
  return redis.error_reply('REFUSED the tasks in this queue already have ' .. whole(MOST_LANES)
    .. ' different needs; round the amounts, so that more are alike')
end

local blockers, failed = {}, nil
for _, id in ipairs(after) do
  local other = load(id)
  if not other then return refuse_unknown(id) end
  if not other.ready and other.reason ~= 'completed' then
    if other.reason then failed = other else blockers[#blockers + 1] = id end
  end
end

task.seq = whole(call('INCR', SEQUENCE))
if not session.state then
  session.incarnation, session.state = task.id, 'open'
  start_incarnation(session.id, task.id, profile)
elseif session.state == 'open' and not session.owner then
  call('ZADD', SESSIONS, now(), session.id)
end
task.incarnation, task.createdAt = session.incarnation or nil, now()
task.phase = (failed or blockers[1] or task.map) and 'blocked' or 'queued'
call('ZADD', HISTORY .. session.id, task.seq, task.id)
if session.state ~= 'open' then
  task.unlisted = true
  call('PEXPIRE', HISTORY .. session.id, RETENTION_MS)
end
if key then call('SET', KEYED .. key, task.id .. ' ' .. fingerprint, 'PX', RETENTION_MS) end

if root then
  root.launches = (root.launches or 1) + 1
  save(root)
end
if parent and (not task.detach or parent.phase == 'started') then
  include('parents')
  task.awaitedBy = task.detach and {parent.id} or nil
  call('SADD', (task.detach and AWAITED or CHILDREN) .. parent.id, task.id)
  add_children(parent, 1)
end

create_job(task, job)
if task.phase == 'blocked' then
  task.blockers = #blockers
  call('SADD', BLOCKED, task.id)
  for _, id in ipairs(blockers) do
    local other = load(id)
    other.hasDependents = true
    save(other)
    call('SADD', DEPENDENTS .. id, task.id)
  end
else
  enqueue(task)
end
call('HSET', TASK .. task.id, 'state', encode(task), 'spec', spec, 'about', about)
if env then call('HSET', TASK .. task.id, 'env', env) end
if task.envFile then call('ZADD', ENV_FILE_TASKS .. task.envFile, task.seq, task.id) end
local record = publish(task)
if failed or task.map then
  include('settle', 'new_map')
  if task.map then store_map(task, decode(state), job) end
  if failed then
    cancel({task.id}, 'its prerequisite ' .. failed.id .. ' ended as ' .. failed.reason)
  elseif not blockers[1] then
    add_chore('open', {task.id})
  end
  do_chores()
  return answer(load(task.id))
end
return answer(task, record)
