include('ready')
-- How a task joins its queue, and leaves it.
-- The ranks between two tasks of one session, which leave room for those of others.
local ROUND = '16'

-- Sessions take turns: each task ranks one round after its session's last, and the lowest rank starts first.
local function join_lane(task, is_alone)
  local lane = lane_of(task)
  local key = key_of(lane, task.queue)
  local first = not is_alone and call('ZRANGE', key, '0', '0', 'WITHSCORES') or {}
  -- The clock is ahead of every turn that is left from when the lane last had tasks.
  local rank = first[1] and call('ZINCRBY', TURNS .. lane .. ':' .. task.queue, ROUND, task.session) or now() .. '000'
  local is_newcomer, is_new_lane = first[1] and rank - first[2] <= 0, lane ~= PLAIN and not first[1]
  if is_newcomer or is_new_lane then
    include('turns')
    if is_newcomer then rank = first_turn(task, lane, rank, first) else open_lane(task, lane) end
  end
  call('ZADD', key, rank, task.id)
  wake_idle(task.queue)
end

local function close_lane_if_empty(lane, queue)
  return call('EXISTS', key_of(lane, queue)) == 0 and call('ZREM', LANES .. queue, lane)
end

local function leave_lane(task)
  call('ZREM', key_of(lane_of(task), task.queue), task.id)
  close_lane_if_empty(lane_of(task), task.queue)
end

local function enqueue(task)
  local is_alone = call('RPUSH', RQ_QUEUE .. task.queue, task.id) == 1
  if is_alone and call('SADD', QUEUES, task.queue) == 1 then call('SADD', RQ_QUEUES, RQ_QUEUE .. task.queue) end
  join_lane(task, is_alone)
end

-- For a task that was blocked. One whose job was removed meanwhile is left for `check_jobs`, which cancels it.
local function unblock(task)
  move(task, 'release')
  call('SREM', BLOCKED, task.id)
  if (call('HGET', RQ_JOB .. task.id, 'status') or 'canceled') ~= 'canceled' then
    set_job_status(task, 'queued')
    enqueue(task)
  else
    call('ZADD', STRAYS, 'NX', now(), task.id)
  end
  publish(task)
end
