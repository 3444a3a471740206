-- What a map's launch stores beyond a task's: what each item starts as, and the tally. `child` is the state as sent.
local function store_map(task, child, job)
  child.map, child.envFile, child.parent, child.detach = nil, nil, nil, nil
  child.delivers, child.triggersRun, child.wakeCapable, child.unlisted = false, false, false, true
  child.group, child.incarnation, child.depth, child.root = task.id, task.incarnation, task.depth, task.root
  child.createdAt = task.createdAt
  local tally = {total = task.map.total, completed = 0, failed = 0, open = 0, fed = 0, offset = 0}
  call('HSET', TASK .. task.id, 'template', encode({child, job}), 'progress', encode({items = tally}))
  call('PERSIST', MAP_ITEMS .. task.id)
end
