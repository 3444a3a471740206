-- What tasks need and workers have. It builds on room.lua. A worker's `shell` slots are its CPUs, so those two share
-- a counter in `free`. Every other resource has one of its own.
local function counter_of(name) return name == 'cpu' and 'shell' or 'has ' .. name end

local function total_of(plan, name) return name == 'cpu' and plan.shell or plan.has[name] or 0 end

local function parse_needs(text)
  local needs = {}
  for name, amount in string.gmatch(text or '', '([^=,]+)=(%d+)') do needs[name] = tonumber(amount) end
  return needs
end

local function parse_lane(lane)
  local kind, priority, needs = string.match(lane, '([^/]+)/?([^/]*)/?(.*)')
  return kind, tonumber(priority) or 0, parse_needs(needs)
end

-- The order in which a waiting task gathers what it needs. It keeps no CPU idle while it still waits for a GPU.
local STEPS = {mem = 2, cpu = 3}
local SLOT_STEP = 4

local function comes_first(a, b) return a.step < b.step or (a.step == b.step and a.name < b.name) end

-- What a task of this lane takes from a worker: a list of amounts, its `slot` and `gpus`, and its `weight` in tasks.
-- Nil if the worker could never fit it.
local function demand_of(plan, queue, lane)
  local kind, priority, needs = parse_lane(lane)
  local slot = slot_for(plan, queue, kind)
  if needs.gpu or (needs.cpu and slot == 'shell') then slot = nil end
  local demand = {slot = slot, priority = priority, gpus = needs.gpu, weight = kind == 'persistent' and 0 or needs.cpu or 1}
  for name, amount in pairs(needs) do
    local total = total_of(plan, name)
    if amount > total then return nil end
    demand[#demand + 1] = {name = name, counter = counter_of(name), amount = amount, total = total, step = STEPS[name] or 1}
  end
  if slot then demand[#demand + 1] = {name = '', counter = slot, amount = 1, total = plan[slot], step = SLOT_STEP} end
  table.sort(demand, comes_first)
  return demand
end

-- Takes from `free` what the running tasks of its machine have booked, and lists its free `gpus`.
-- Workers of one machine share what they detect. What `--has` gave one is its own, but for a GPU, which is a device.
-- `kept` is the part that may never come back: a persistent task's, and that of a task which waits for others.
local function count_bookings(worker)
  if worker.kept then return end
  local plan, free, kept, taken, is_given = worker.plan, worker.free, {}, {}, {}
  for name, total in pairs(plan.has) do free[counter_of(name)] = free[counter_of(name)] or total end
  for _, name in ipairs(plan.given) do is_given[name] = true end
  for _, id in ipairs(call('SMEMBERS', BOOKED .. plan.machine)) do
    local task = load(id) or {}
    local attempt, needs = task.attempt or {}, parse_needs(task.needs)
    local is_its = (attempt.claimedBy or attempt.worker) == plan.name
    for _, device in ipairs(attempt.gpus or {}) do taken[device] = true end
    if task.children then
      needs.cpu = nil  -- It lends them, as it does its slot.
    elseif is_its and not task.persistent then
      worker.busy = worker.busy + (needs.cpu or 1) - (attempt.slot and 1 or 0)
    end
    for name, amount in pairs(needs) do
      local counter = counter_of(name)
      if free[counter] and (is_its or not is_given[name] or name == 'gpu') then
        free[counter] = free[counter] - amount
        if task.persistent or task.children then kept[counter] = (kept[counter] or 0) + amount end
      end
    end
  end
  worker.kept, worker.gpus = kept, {}
  for _, device in ipairs(plan.gpus) do
    if not taken[device] then table.insert(worker.gpus, device) end
  end
  free[counter_of('gpu')] = #worker.gpus
end

-- The first part of a demand that the worker lacks just now, if any.
local function shortfall(worker, demand)
  for _, part in ipairs(demand) do
    if worker.free[part.counter] < part.amount then return part end
  end
end
