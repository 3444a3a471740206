-- Where a session, or a lane, joins those that already take turns. It is a part of queues.lua that few tasks need.
-- This many sessions may go ahead of one task, so that a stream of new ones starves nobody.
local MOST_AHEAD = 8
-- No session's id is empty.
local LATEST_NEWCOMER = ''

-- Whether a lane's first task is another session's, which has more behind it. A new arrival goes ahead of that.
local function heads_a_backlog(lane, queue, first, arriving)
  local session = (load(first[1]) or {}).session
  local is_own = session == arriving.session
  local last_turn = session and not is_own and call('ZSCORE', TURNS .. lane .. ':' .. queue, session)
  return last_turn and last_turn - first[2] > 0, is_own
end

-- The rank for a session that has no later task in the lane than its `first`. It can't start before `earliest`.
local function first_turn(task, lane, earliest, first)
  local turns, head = TURNS .. lane .. ':' .. task.queue, tonumber(first[2])
  local goes_ahead, is_own = heads_a_backlog(lane, task.queue, first, task)
  local rank = head + ROUND
  if not is_own then
    local latest = call('ZSCORE', turns, LATEST_NEWCOMER) or 0
    rank = math.max(goes_ahead and head - MOST_AHEAD or head + 1, latest + 1, tonumber(earliest))
    if rank == head then rank = rank + 1 end
    call('ZREMRANGEBYSCORE', turns, '0', whole(head - 2 * ROUND))
    call('ZADD', turns, whole(rank), LATEST_NEWCOMER)
  end
  call('ZADD', turns, whole(rank), task.session)
  call('PEXPIRE', turns, RETENTION_MS)
  return whole(rank)
end

-- Lanes take turns too. The plain one is listed only beside others, since a claim is quicker without a list.
local function open_lane(task, lane)
  local first = call('ZRANGE', key_of(PLAIN, task.queue), '0', '0', 'WITHSCORES')
  local order = {lane}
  if first[1] then table.insert(order, heads_a_backlog(PLAIN, task.queue, first, task) and 2 or 1, PLAIN) end
  for _, name in ipairs(order) do call('ZADD', LANES .. task.queue, 'NX', call('INCR', LANE_TURN), name) end
  wake_workers()  -- One that has no room for a plain task may have room for this.
end
