include('resources')
-- Which worker a task should go to. It is a part of claim.lua. Load is tasks per CPU.
local DEAF_MS = 500

-- A worker that was woken a while ago, and has not claimed since, may be dead. It enlists again at its next claim.
local function is_listening(name, queue)
  local life_left = call('PTTL', WAKE_UPS .. name)
  if life_left < 0 or life_left > WAKE_UP_MS - DEAF_MS then return true end
  call('SREM', IDLE_WORKERS .. queue, name)
  call('HDEL', WORKER .. name, 'idle')
end

local function rival_named(name, queue)
  local rival = is_listening(name, queue) and worker_named(name)
  if not rival or rival.draining or rival.is_short or rival.left == 'reserved' then return false end
  count_bookings(rival)
  return rival
end

local function load_for(task, worker)
  for _, name in ipairs(task.prefers or {}) do
    if name == worker.plan.name or name == worker.plan.machine then return worker.busy - 0.5 end
  end
  return worker.busy
end

-- How many tasks like this one the rival would take before it is as loaded as the worker.
local function share_of(rival, worker, task, lane)
  local demand = demand_of(rival.plan, task.queue, lane)
  if not demand then return 0 end
  local gap = load_for(task, worker) * rival.plan.shell - load_for(task, rival) * worker.plan.shell
  local count = math.ceil(gap / (worker.plan.shell * math.max(demand.weight, 1)))
  for _, part in ipairs(demand) do count = math.min(count, math.floor(rival.free[part.counter] / part.amount)) end
  return count
end

-- Whether less loaded workers have room for the task and for all that is left in its lane. If so, they are woken.
local function leaves_to_rivals(worker, task, lane, names)
  worker.rivals = worker.rivals or {}
  local takers, waiting = {}, call('ZCARD', key_of(lane, task.queue)) + 1
  for _, name in ipairs(names) do
    if worker.rivals[name] == nil then worker.rivals[name] = name ~= worker.plan.name and rival_named(name, task.queue) end
    local rival = worker.rivals[name]
    local share = rival and share_of(rival, worker, task, lane) or 0
    if share > 0 then takers[#takers + 1] = {name = name, share = share, level = load_for(task, rival) / rival.plan.shell} end
  end
  table.sort(takers, function(a, b) return a.level < b.level end)
  for count, taker in ipairs(takers) do
    waiting = waiting - taker.share
    if waiting <= 0 then
      for index = 1, count do wake(takers[index].name, '') end
      return true
    end
  end
end
