include('tasks')
local found = {}
for index, id in ipairs(ids) do
  local stored = call('HMGET', TASK .. id, 'state', 'about')
  local task = stored[1] and decode(stored[1])
  found[index] = task and {result_of(task), stored[1], stored[2] or call('HGET', TASK .. (task.group or id), 'about') or '{}'}
end
return found
