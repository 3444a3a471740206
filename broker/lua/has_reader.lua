include('tasks')
local task = load(id)
for token, mode in pairs(task and task.waiters or {}) do
  if string.sub(mode, -7) == '-follow' and is_alive(token) then return true end
end
return false
