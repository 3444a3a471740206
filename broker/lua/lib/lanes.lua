include('queues', 'resources')
-- The order of a claim when there is more than plain tasks. It is a part of claim.lua.

-- Keeps what comes free for a task that doesn't fit yet, or small tasks would take it for ever.
-- It doesn't wait on a task that may never end, least of all one that waits for those small tasks.
local function reserve_for(worker, demand, lacking)
  for _, part in ipairs(demand) do
    if part.amount > part.total - (worker.kept[part.counter] or 0) then return end
  end
  for _, part in ipairs(demand) do
    if part.step <= lacking.step then worker.free[part.counter] = worker.free[part.counter] - part.amount end
  end
  worker.is_reserving = worker.is_reserving or lacking.step < SLOT_STEP
end

-- The lanes whose tasks this worker could fit, and whether any of its queues has more than the plain lane.
local function lanes_for(worker, queues)
  local lanes, unlisted, are_several = {}, {}, false
  local function add(queue, lane, turn)
    local demand = demand_of(worker.plan, queue, lane)
    if demand then lanes[#lanes + 1] = {queue = queue, lane = lane, turn = turn, priority = demand.priority, demand = demand} end
  end
  for _, queue in ipairs(queues) do
    local listed, has_plain = call('ZRANGE', LANES .. queue, '0', '-1', 'WITHSCORES'), false
    for at = 1, #listed, 2 do
      if listed[at] == PLAIN then has_plain = true else are_several = true end
      add(queue, listed[at], tonumber(listed[at + 1]))
    end
    if not has_plain and call('EXISTS', key_of(PLAIN, queue)) == 1 then unlisted[#unlisted + 1] = queue end
  end
  for index, queue in ipairs(unlisted) do
    local turn = are_several and call('INCR', LANE_TURN)
    if turn then call('ZADD', LANES .. queue, turn, PLAIN) end
    add(queue, PLAIN, turn or index)
  end
  return lanes, are_several
end

-- Like `plain_order`. A higher priority goes first, and then the lane that has waited longest for a turn.
local function lane_order(worker, queues, passed)
  local lanes, are_several = lanes_for(worker, queues)
  -- The first is at the end, where it is quick to take off.
  table.sort(lanes, function(a, b) return a.priority < b.priority or (a.priority == b.priority and a.turn > b.turn) end)
  local excused, served_priority = {}, nil

  local function put_behind_its_equals(entry)
    local at = #lanes
    while at > 0 and lanes[at].priority == entry.priority do at = at - 1 end
    table.insert(lanes, at + 1, entry)
  end

  local function next_task()
    while lanes[1] or excused[1] do
      local are_equals_done = excused[1] and not (lanes[1] and lanes[#lanes].priority == served_priority)
      local entry = are_equals_done and table.remove(excused, 1) or table.remove(lanes)
      local key, lacking = key_of(entry.lane, entry.queue), shortfall(worker, entry.demand)
      if passed[key] then
        worker.has_passed = true
      elseif not lacking then
        local popped = call('ZPOPMIN', key)
        if popped[1] then
          put_behind_its_equals(entry)
          return popped[1], popped[2], entry.queue, entry.lane, entry.demand
        end
        close_lane_if_empty(entry.lane, entry.queue)
      elseif entry.priority == served_priority and not are_equals_done then
        -- It is another lane's turn, and that may fill the room. Else one small task would run between large ones.
        excused[#excused + 1] = entry
      else
        worker.has_passed = true
        reserve_for(worker, entry.demand, lacking)
      end
    end
  end

  local function on_start(queue, lane)
    served_priority = select(2, parse_lane(lane))
    if not are_several then
      call('ZREM', LANES .. queue, lane)
    elseif not close_lane_if_empty(lane, queue) then
      call('ZADD', LANES .. queue, call('INCR', LANE_TURN), lane)
    end
  end

  return next_task, on_start
end
