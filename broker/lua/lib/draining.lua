include('queues', 'resources')
local MOST_CHILDREN_SEEN = 1000

-- What a draining worker still takes, since its tasks might otherwise wait for ever: their children, and any other
-- task that they wait for. Like `plain_order` in claim.lua.
local function draining_order(worker, queues)
  local serves, children, seen = {}, {}, 0
  for _, queue in ipairs(queues) do serves[queue] = true end
  for _, parent in ipairs(call('SMEMBERS', ASSIGNED .. worker.plan.name)) do
    for _, set in ipairs({CHILDREN, AWAITED}) do
      local ids = call('SMEMBERS', set .. parent)
      -- Of a great many, each claim sees a different part.
      local count = math.min(#ids, math.max(MOST_CHILDREN_SEEN - seen, 1))
      for index = 1, count do
        local child = load(ids[(index + now()) % #ids + 1])
        if child and child.phase == 'queued' and serves[child.queue] and (set == CHILDREN or child.waiters) then
          children[#children + 1] = child
        elseif child and child.phase == 'mapping' and serves[child.queue] and (set == CHILDREN or child.waiters) then
          for _, id in ipairs(call('SRANDMEMBER', GROUP .. child.id, whole(STEP_TASKS))) do
            local other = load(id)
            if other.phase == 'queued' then children[#children + 1] = other end
          end
        end
      end
      seen = seen + count
    end
  end
  return function()
    while children[1] do
      local child = table.remove(children)
      local demand = demand_of(worker.plan, child.queue, lane_of(child))
      if demand and not shortfall(worker, demand) then
        leave_lane(child)
        return child.id, nil, child.queue, lane_of(child), demand
      end
    end
  end
end
