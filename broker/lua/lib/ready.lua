include('tasks')
-- A queue's tasks wait in lanes. All the tasks of a lane fit wherever its first does, so none waits behind another kind.
local PLAIN = 'shell-task'

local function lane_of(task)
  local kind = task.persistent and 'persistent' or task.kind
  return (task.priority or task.needs) and kind .. '/' .. (task.priority or 0) .. '/' .. (task.needs or '') or kind
end

local function key_of(lane, queue) return READY .. lane .. ':' .. queue end

-- Two, in case one has died. A worker that leaves a task for another wakes that one.
local function wake_idle(queue)
  for _, name in ipairs(call('SRANDMEMBER', IDLE_WORKERS .. queue, '2')) do wake(name, '') end
end
