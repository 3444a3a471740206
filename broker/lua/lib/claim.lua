include('ready', 'room')
-- How a worker takes tasks: which is next, whether it is this worker's to take, and its start.
local MOST_AT_ONCE = 32

local function start(task, plan, slot, gpus)
  move(task, 'claim')
  task.attempt = {worker = plan.name, startedAt = now(), host = plan.host, machine = plan.machine, logDir = plan.logDir}
  task.attempt.slot, task.attempt.gpus, task.attempt.number = slot, gpus, task.earlier and #task.earlier + 1
  if slot then call('HINCRBY', WORKER .. plan.name, slot, '1') end
  if task.needs then call('SADD', BOOKED .. plan.machine, task.id) end
  local state = encode(task)
  call('HSET', TASK .. task.id, 'state', state)
  call('SADD', ASSIGNED .. plan.name, task.id)
  publish(task)
  if task.feeds then
    include('feeding')
    feed_on_start(task)
  end
  return state
end

local function has_room(worker, queue) return worker.free[slot_for(worker.plan, queue, PLAIN)] > 0 end

-- An order is a function that takes the next task out of its lane, and gives its id, rank, queue and lane, and what it
-- demands if that may be more than a slot. It leaves out the lanes whose keys are `passed`.
-- This one is for plain tasks alone, and has the queues take turns.
local function plain_order(worker, queues, passed)
  return function()
    local words, open = {0}, {}
    for _, queue in ipairs(queues) do
      local key = key_of(PLAIN, queue)
      if has_room(worker, queue) and not passed[key] then words[#words + 1], open[#open + 1] = key, queue end
    end
    words[1], words[#words + 1] = whole(#open), 'MIN'
    local popped = open[1] and call('ZMPOP', unpack(words))
    for index, queue in ipairs(popped and open or {}) do
      if words[index + 1] == popped[1] then
        queues = {unpack(open, index + 1)}
        queues[#queues + 1] = queue
        return popped[2][1][1], popped[2][1][2], queue, PLAIN
      end
    end
  end
end

local function is_for_another(worker, task, lane)
  local plan = worker.plan
  -- A private broker's workers differ in whose tasks they can run, and hand them on by that.
  if worker.draining or (plan.embedded and task.queue == plan.queues[1]) or (worker.busy == 0 and not task.prefers) then return end
  worker.idle_in = worker.idle_in or {}
  local names = worker.idle_in[task.queue] or call('SMEMBERS', IDLE_WORKERS .. task.queue)
  worker.idle_in[task.queue] = names
  if names[2] or (names[1] and names[1] ~= plan.name) then
    include('balance')
    return leaves_to_rivals(worker, task, lane, names)
  end
end

-- Lists the worker as idle on the queues that it has room for, and notes what it `left` there for `finish`.
local function enlist(worker)
  local plan, is_idle, idle, left = worker.plan, {}, '', worker.is_reserving and 'reserved' or worker.has_passed and 'some'
  for index, queue in ipairs(plan.queues) do
    is_idle[index] = not (worker.draining or worker.is_short) and has_room(worker, queue)
    if is_idle[index] then idle = idle .. queue .. ' ' else left = left or 'some' end
  end
  left = left or 'none'
  if idle == worker.idle and left == worker.left then return end
  call('HSET', WORKER .. plan.name, 'idle', idle, 'left', left)
  for index, queue in ipairs(idle ~= worker.idle and plan.queues or {}) do
    if is_idle[index] then
      call('SADD', IDLE_WORKERS .. queue, plan.name)
    elseif call('SREM', IDLE_WORKERS .. queue, plan.name) == 1 then
      wake_idle(queue)  -- It may have been woken for more than it took.
    end
  end
end

-- Returns the tasks taken, the order to drain, and whether claims are paused.
-- `link` changes each time the worker reconnects, so a claim left on a dead connection takes nothing.
local function claim(name, link)
  local worker = worker_named(name)
  if not worker or worker.link ~= link then return false end
  local plan, claimed, passed = worker.plan, {}, {}
  -- The first turn goes round, or a busy queue would take every slot that comes free.
  local queues, lane_lists, turn = {unpack(plan.queues)}, {unpack(plan.queues)}, tonumber(string.sub(now(), -4))
  for index, queue in ipairs(plan.queues) do queues[(index + turn) % #queues + 1], lane_lists[index] = queue, LANES .. queue end
  local is_plain = not worker.draining
    and call('EXISTS', RQ_SUSPENDED, BACKLOG, UNTIDY, BOOKED .. plan.machine, unpack(lane_lists)) == 0
  if not is_plain and call('EXISTS', RQ_SUSPENDED, BACKLOG, UNTIDY) > 0 then return claimed, worker.draining, true end

  local next_task, on_start
  if worker.draining == 'cancel' or worker.is_short then
    next_task = function() end
  elseif is_plain then
    next_task = plain_order(worker, queues, passed)
  else
    include('lanes', 'draining')
    count_bookings(worker)
    next_task, on_start = (worker.draining and draining_order or lane_order)(worker, queues, passed)
  end

  local function take(id, rank, queue, lane, demand)
    local state, spec, env = unpack(call('HMGET', TASK .. id, 'state', 'spec', 'env'))
    local task = state and decode(state)
    if not (task and task.phase == 'queued') then return end
    if is_for_another(worker, task, lane) then
      passed[key_of(lane, queue)], worker.has_passed = true, true
      return call('ZADD', key_of(lane, queue), rank, id)
    end
    -- Its job has left RQ's queue: a stock RQ worker may be about to run it. See `check_jobs`.
    if call('LREM', RQ_QUEUE .. queue, '1', id) == 0 then return call('ZADD', STRAYS, 'NX', now(), id) end
    local slot = not demand and slot_for(plan, queue, PLAIN) or nil
    demand = demand or {{counter = slot, amount = 1}, slot = slot, weight = 1}
    for _, part in ipairs(demand) do worker.free[part.counter] = worker.free[part.counter] - part.amount end
    worker.busy = worker.busy + demand.weight
    local gpus = demand.gpus and {}
    for index = 1, demand.gpus or 0 do gpus[index] = table.remove(worker.gpus, 1) end
    if on_start then on_start(queue, lane) end
    claimed[#claimed + 1] = {start(task, plan, demand.slot, gpus), spec, env}
  end

  for count = 1, MOST_AT_ONCE do
    local id, rank, queue, lane, demand = next_task()
    if not id then break end
    take(id, rank, queue, lane, demand)
    if count == MOST_AT_ONCE then wake(name, '') end
  end
  enlist(worker)
  return claimed, worker.draining
end
