include('jobs', 'packs')
-- A map's items become tasks only as they near a slot. Its `progress` is the tally of them: see maps.py.
-- One script may start or end dozens of items, so each of those queues only two more.
local MOST_FED, MEASURED_FOR, MOST_WIDENED = 2, 2000, '20'

local function load_map(id)
  local state, progress = unpack(call('HMGET', TASK .. id, 'state', 'progress'))
  local task = progress and decode(state)
  if task and task.phase == 'mapping' then return task, decode(progress).items end
end

local function save_tally(task, tally) call('HSET', TASK .. task.id, 'progress', encode({items = tally})) end

local function is_halted(task, tally) return task.stop or tally.failed >= (task.map.maxFails or math.huge) end

-- One for each CPU of the workers that serve a queue. Those that share a machine's own queue share its CPUs.
local function cpus_for(queue)
  local counts, sum = {}, 0
  for _, name in ipairs(call('SMEMBERS', WORKERS)) do
    local stored, draining = unpack(call('HMGET', WORKER .. name, 'plan', 'draining'))
    local plan = stored and not draining and decode(stored)
    for index, served in ipairs(plan and plan.queues or {}) do
      local whose = (index == 1 or served == plan.host) and plan.machine or name
      if served == queue then counts[whose] = math.max(counts[whose] or 0, math.min(plan.shell, plan.own)) end
    end
  end
  for _, count in pairs(counts) do sum = sum + count end
  return math.max(sum, 1)
end

local function next_text(id, tally)
  local text = call('GETRANGE', MAP_ITEMS .. id, whole(tally.offset), whole(tally.offset + 255))
  if not string.find(text, '\0', 1, true) then
    text = call('GETRANGE', MAP_ITEMS .. id, whole(tally.offset), whole(tally.offset + 4 * ITEM_BYTES))
  end
  local length = string.find(text, '\0', 1, true) or 1
  tally.offset = tally.offset + length
  return string.sub(text, 1, length - 1)
end

-- As in maps.py. After a rollback an item gets the id that it had, so no worker runs it twice.
local function item_id(id, number) return 'b' .. string.sub(redis.sha1hex(id .. '.' .. whole(number)), 1, 14) end

-- Queues items that the map has room for, and saves its tally. If there is room for more, their starts go on with it.
local function feed(task, tally, most)
  local id, map = task.id, task.map
  if not map.jobs and now() - (tally.measuredAt or 0) >= MEASURED_FOR then
    tally.cpus, tally.measuredAt = cpus_for(task.queue), now()
  end
  local width = is_halted(task, tally) and 0 or math.min(map.jobs or tally.cpus, MAP_JOBS)
  local room = math.min(width - tally.open, tally.total - tally.fed)
  if room > 0 then
    local stored, spec, env = unpack(call('HMGET', TASK .. id, 'template', 'spec', 'env'))
    local count = math.min(room, most or MOST_FED)
    for _ = 1, count do
      local child, job = unpack(decode(stored))
      tally.fed, tally.open = tally.fed + 1, tally.open + 1
      child.id, child.item, child.name = item_id(id, tally.fed), tally.fed, next_text(id, tally)
      child.seq = whole(call('INCR', SEQUENCE))
      child.feeds = not map.startedAt or count < room or nil
      job.data = string.gsub(job.data, id, child.id)
      create_job(child, job)
      enqueue(child)
      call('HSET', TASK .. child.id, 'state', encode(child), 'spec', spec)
      if env then call('HSET', TASK .. child.id, 'env', env) end
      if child.hasWorkspace then lend_packs(id, child.id) end
      call('SADD', GROUP .. id, child.id)
    end
  end
  save_tally(task, tally)
end

-- For an item that may be its map's first to start, or that was queued with room to spare.
local function feed_on_start(child)
  local task, tally = load_map(child.group)
  if not task then return end
  if not task.map.startedAt then
    task.map.startedAt = now()
    save(task)
    publish(task)
  end
  feed(task, tally)
end

-- A worker has come, so maps that run one item for each CPU may have room for more.
local function widen_maps()
  for _, id in ipairs(call('SRANDMEMBER', MAPS, MOST_WIDENED)) do
    local task, tally = load_map(id)
    if task then
      tally.measuredAt = nil
      feed(task, tally)
    end
  end
end
