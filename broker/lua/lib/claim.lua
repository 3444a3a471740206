-- uses: tasks
-- How a worker takes tasks from RQ's queues.
local MOST_AT_ONCE = 32

local function start(task, name, plan, slot)
  move(task, 'claim')
  task.worker, task.startedAt = name, now()
  task.host, task.machine, task.logDir = '"' .. plan.host .. '"', plan.machine, plan.logDir
  if not task.persistent then
    task.slot, task.slots = slot, whole(plan[slot])
    call('HINCRBY', WORKER .. name, slot, '1')
  end
  if task.subagent then call('LREM', QUEUED_AGENTS .. task.queue, 1, task.id) end
  local state = encode(task)
  call('HSET', TASK .. task.id, 'state', state)
  call('SADD', HELD .. name, task.id)
  publish(task)
  return state
end

-- On a shared queue, one kind of task must not wait behind the other kind's full slots.
local function pop(queue, has_shell_slot, has_agent_slot)
  if has_shell_slot and has_agent_slot then return call('LPOP', RQ_QUEUE .. queue) end
  local id
  if has_agent_slot then
    id = call('LPOP', QUEUED_AGENTS .. queue)
  elseif has_shell_slot then
    for _, candidate in ipairs(call('LRANGE', RQ_QUEUE .. queue, 0, call('LLEN', QUEUED_AGENTS .. queue))) do
      if string.sub(candidate, 1, 1) ~= 'a' then id = candidate break end
    end
  end
  if id then call('LREM', RQ_QUEUE .. queue, 1, id) end
  return id
end

-- A draining worker still takes the children of its tasks, which might otherwise wait for them for ever.
local function pop_child(name, queue)
  for _, parent in ipairs(call('SMEMBERS', HELD .. name)) do
    for _, id in ipairs(call('SMEMBERS', CHILDREN .. parent)) do
      local child = load(id)
      if child and child.phase == 'queued' and child.queue == queue then
        dequeue(child)
        return id
      end
    end
  end
end

-- Returns state, spec and --env values for each task taken, in one flat list, and the order to drain.
-- `link` changes each time the worker reconnects, so a claim left behind on a dead connection takes nothing.
local function claim(name, link)
  local worker = call('HMGET', WORKER .. name, 'plan', 'link', 'draining', 'own', 'shell', 'agent')
  if worker[2] ~= link then return false end
  local claimed = {}
  local plan = decode(worker[1])
  if worker[3] == 'cancel' or call('EXISTS', RQ_SUSPENDED) == 1 then return claimed, worker[3] end
  local free = {own = plan.own - (worker[4] or 0), shell = plan.shell - (worker[5] or 0), agent = plan.agent - (worker[6] or 0)}
  -- The first turn goes round, or a busy queue would take every slot that comes free.
  local queues, budget = {}, MOST_AT_ONCE
  for index, queue in ipairs(plan.queues) do queues[(index + now()) % #plan.queues + 1] = queue end
  while queues[1] do
    local still_busy = {}
    for _, queue in ipairs(queues) do
      local is_own = plan.oneCap or queue == plan.queues[1] or queue == plan.host
      local has_shell_slot, has_agent_slot = free[is_own and 'own' or 'shell'] > 0, free[is_own and 'own' or 'agent'] > 0
      local id
      if not worker[3] then
        id = pop(queue, has_shell_slot, has_agent_slot)
      elseif has_shell_slot or has_agent_slot then
        id = pop_child(name, queue)
      end
      if id then
        local stored = call('HMGET', TASK .. id, 'state', 'spec', 'env')
        local task = stored[1] and decode(stored[1])
        if task and task.phase == 'queued' then
          local slot = is_own and 'own' or task.subagent and 'agent' or 'shell'
          if not task.persistent then free[slot] = free[slot] - 1 end
          local count = #claimed
          claimed[count + 1], claimed[count + 2], claimed[count + 3] = start(task, name, plan, slot), stored[2], stored[3]
        end
        still_busy[#still_busy + 1] = queue
        budget = budget - 1
      elseif has_shell_slot or has_agent_slot then
        call('SADD', HUNGRY .. queue, name)
      end
    end
    queues = still_busy
    if budget <= 0 then ring(name, '') break end
  end
  return claimed, worker[3]
end
