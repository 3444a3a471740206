include('tasks')
-- How a worker takes tasks: which is next, whether it fits, and its start.
local MOST_AT_ONCE = 32

local function start(task, plan, slot)
  move(task, 'claim')
  task.attempt = {worker = plan.name, startedAt = now(), host = plan.host, machine = plan.machine, logDir = plan.logDir}
  if slot then
    task.attempt.slot, task.attempt.slots = slot, whole(plan[slot])
    call('HINCRBY', WORKER .. plan.name, slot, '1')
  end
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

-- False if its job has left RQ's queue: a stock RQ worker may be about to run it. See `check_jobs`.
local function dequeue(task)
  call('ZREM', lane_of(task), task.id)
  return call('LREM', RQ_QUEUE .. task.queue, '1', task.id) == 1 and call('HGET', RQ_JOB .. task.id, 'status') == 'queued'
end

-- Which of a worker's slots a task of this lane and queue uses. A persistent one uses none.
local function slot_for(plan, queue, lane)
  if lane == 'persistent' then return nil end
  if plan.oneCap or queue == plan.queues[1] or queue == plan.host then return 'own' end
  return lane == 'subagent' and 'agent' or 'shell'
end

-- The first of the lanes' first tasks that fits, so that one kind never waits behind another's full slots.
local function next_in(queue, fits)
  local lanes = {}
  for index, lane in ipairs(LANES) do lanes[index] = READY .. lane .. ':' .. queue end
  local unseen, best, best_lane = call('EXISTS', unpack(lanes)), nil, nil
  for index, lane in ipairs(LANES) do
    if unseen == 0 then break end
    local first = fits(queue, lane) and call('ZRANGE', lanes[index], '0', '0', 'WITHSCORES')
    if first and first[1] then
      unseen = unseen - 1
      if not best or tonumber(first[2]) < tonumber(best[2]) then best, best_lane = first, lanes[index] end
    end
  end
  return best and best[1], best_lane
end

-- Returns the tasks taken, the order to drain, and whether claims are paused.
-- `link` changes each time the worker reconnects, so a claim left on a dead connection takes nothing.
local function claim(name, link)
  local stored_plan, its_link, draining, own, shell, agent =
    unpack(call('HMGET', WORKER .. name, 'plan', 'link', 'draining', 'own', 'shell', 'agent'))
  if its_link ~= link then return false end
  if draining == 'cancel' or call('EXISTS', RQ_SUSPENDED, BACKLOG, UNTIDY) > 0 then return {}, draining, true end
  local plan, claimed, budget = decode(stored_plan), {}, MOST_AT_ONCE
  local free = {own = plan.own - (own or 0), shell = plan.shell - (shell or 0), agent = plan.agent - (agent or 0)}
  local next_task = next_in
  if draining then
    include('draining')
    next_task = children_of(name)
  end

  local function fits(queue, lane)
    local slot = slot_for(plan, queue, lane)
    return not slot or free[slot] > 0
  end

  local function take(id, lane)
    local state, spec, env = unpack(call('HMGET', TASK .. id, 'state', 'spec', 'env'))
    local task = state and decode(state)
    if not (task and task.phase == 'queued') then return call('ZREM', lane, id) end
    if not dequeue(task) then return call('ZADD', STRAYS, 'NX', now(), id) end
    local slot = slot_for(plan, task.queue, task.persistent and 'persistent' or task.kind)
    if slot then free[slot] = free[slot] - 1 end
    claimed[#claimed + 1] = {start(task, plan, slot), spec, env}
  end

  -- The first turn goes round, or a busy queue would take every slot that comes free.
  local queues = {}
  for index, queue in ipairs(plan.queues) do queues[(index + now()) % #plan.queues + 1] = queue end
  while queues[1] and budget > 0 do
    local still_busy = {}
    for _, queue in ipairs(queues) do
      local id, lane = next_task(queue, fits)
      if id then
        take(id, lane)
        still_busy[#still_busy + 1], budget = queue, budget - 1
      elseif fits(queue, 'shell-task') or fits(queue, 'subagent') then
        call('SADD', IDLE_WORKERS .. queue, name)
      end
    end
    queues = still_busy
  end
  if budget <= 0 then wake(name, '') end
  return claimed, draining
end
