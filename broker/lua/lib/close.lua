-- uses: fence settle
-- The end of an incarnation, whether it is closed or replaced.
local function listed_tasks(session)
  local tasks = {}
  for _, id in ipairs(call('HKEYS', LIVE .. session)) do tasks[#tasks + 1] = load(id) or nil end
  -- In launch order each queued task is found at the head of its queue.
  table.sort(tasks, function(a, b) return tonumber(a.seq) < tonumber(b.seq) end)
  return tasks
end

local function disown(session)
  local machine = call('HGET', SESSION .. session, 'machine')
  if machine then call('HDEL', OWNERS .. machine, session) end
  call('HDEL', SESSION .. session, 'owner', 'machine')
end

local function abandon_peer_mail(session)
  local deliveries = call('HGETALL', DELIVERY .. session)
  for index = 1, #deliveries, 2 do
    if decode(deliveries[index + 1]).hops then call('SET', RECEIPT .. deliveries[index], 'unplaced', 'PX', RETENTION_MS) end
  end
end

-- Returns how many subagents stay listed until their results are published.
local function leave_tasks(session, why, cancels, drains)
  local draining = 0
  for _, task in ipairs(listed_tasks(session)) do
    local is_cancelled = cancels and not task.reason and not task.detach
    if is_cancelled then cancel(task.id, why) end
    if task.phase ~= 'terminal' and task.delivers and not task.closing then call('RPUSH', LEFT .. session, task.id) end
    if is_cancelled and drains and task.subagent then
      task.closing, draining = true, draining + 1
    else
      task.unlisted = true
      call('HDEL', LIVE .. session, task.id)
    end
    if task.phase == 'completing' then start_expiry(task) end
    save(task)
  end
  disown(session)
  abandon_peer_mail(session)
  ring_all(LISTENERS .. session, 'mail')
  return draining
end

-- Its mailbox goes, so no result that was owed to it will be placed.
local function forget_session(session)
  for _, id in ipairs(call('LRANGE', LEFT .. session, 0, -1)) do
    local task = load(id)
    if task and task.phase == 'completing' then
      move(task, 'abandon')
      save(task)
    end
  end
  for _, prefix in ipairs({SESSION, LIVE, LEFT, MAIL, DELIVERY, ENDED .. 'shell:', ENDED .. 'subagent:'}) do
    call('DEL', prefix .. session)
  end
  call('PEXPIRE', HISTORY .. session, RETENTION_MS)
  call('ZREM', SESSIONS, session)
  call('HDEL', REVISIONS, session)
end

local function close(session, why)
  local draining = leave_tasks(session.id, why, true, session.owner)
  if not session.owner then
    forget_session(session.id)
  elseif draining > 0 then
    call('HSET', SESSION .. session.id, 'state', 'closing', 'closing', draining)
    call('HINCRBY', REVISIONS, session.id, '1')
  else
    finish_closing(session.id)
  end
  carry_out_stops()
end
