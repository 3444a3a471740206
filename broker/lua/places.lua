include('ready', 'room', 'resources')

-- How many workers and lanes one call compares tasks with. The caller asks again about the rest.
local MOST_COMPARED = 300
local compared = 0

-- For each worker of a queue: its name, and what keeps it from starting a task of this lane.
local workers = {}
for _, name in ipairs(call('SMEMBERS', WORKERS)) do
  if call('HEXISTS', WORKER .. name, 'unreachable') == 0 then workers[#workers + 1] = worker_named(name) end
end
local function obstacles_to(lane, queue)
  local found = {}
  for _, worker in ipairs(workers) do
    for _, served in ipairs(worker.plan.queues) do
      if served == queue then
        compared = compared + 1
        count_bookings(worker)
        local demand = demand_of(worker.plan, queue, lane)
        local lacking = demand and shortfall(worker, demand)
        local obstacle = not demand and 'too-small' or worker.draining and 'draining' or worker.is_short and 'memory'
          or lacking and (lacking.name == '' and 'slots' or 'resource') or worker.left == 'reserved' and 'reserved'
        found[#found + 1] = {worker.plan.name, obstacle or 'none', lacking and lacking.name or ''}
      end
    end
  end
  return found
end

-- The other lanes whose tasks take the same room, each with whether all of it goes first or it takes turns.
local function rivals_of(lane, queue)
  local kind, priority, needs = parse_lane(lane)
  local found, turn = {}, tonumber(call('ZSCORE', LANES .. queue, lane) or math.huge)
  local listed = call('ZRANGE', LANES .. queue, '0', '-1', 'WITHSCORES')
  compared = compared + #listed / 2
  for at = 1, #listed, 2 do
    local its_kind, its_priority, its_needs = parse_lane(listed[at])
    local competes = its_kind == kind and not its_needs.gpu == not needs.gpu
    if competes and listed[at] ~= lane and its_priority >= priority then
      local size = call('ZCARD', key_of(listed[at], queue))
      found[#found + 1] = {size = size, lead = its_priority > priority and size or tonumber(listed[at + 1]) < turn and 1 or 0}
    end
  end
  return found
end

-- A map waits as its next item does, unless some are running.
local function next_item(id)
  local first
  for _, member in ipairs(call('SRANDMEMBER', GROUP .. id, '16')) do
    local child = load(member)
    if child.phase == 'started' then return nil end
    if not first or child.item < first.item then first = child end
  end
  return first
end

local places, lanes, by_key = {}, {}, {}
for index, id in ipairs(ids) do
  if compared > MOST_COMPARED then break end
  local task = load(id)
  if task and task.phase == 'mapping' then task = next_item(id) end
  places[index] = false
  if task and task.phase == 'queued' then
    local lane, key = lane_of(task), key_of(lane_of(task), task.queue)
    if not by_key[key] then
      lanes[#lanes + 1] = {task.queue, task.needs or false, obstacles_to(lane, task.queue)}
      by_key[key] = {index = #lanes - 1, rivals = rivals_of(lane, task.queue)}
    end
    local place = call('ZRANK', key, task.id) or 0
    local ahead = place
    for _, rival in ipairs(by_key[key].rivals) do ahead = ahead + math.min(rival.size, place + rival.lead) end
    places[index] = {by_key[key].index, ahead, 0, 0}
  elseif task and task.phase == 'blocked' then
    local due = task.earlier and call('ZSCORE', RETRYING, task.id)
    places[index] = {-1, 0, due and #task.earlier + 1 or 0, due and math.max(due - now(), 0) or 0}
  end
end
return {call('EXISTS', RQ_SUSPENDED), lanes, places}
