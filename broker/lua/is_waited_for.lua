include('tasks')
local task = load(id)
for token in pairs(task and task.waiters or {}) do
  if is_alive(token) then return true end
end
return false
