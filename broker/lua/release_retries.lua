include('queues')
local due = call('ZRANGEBYSCORE', RETRYING, '0', now(), 'LIMIT', '0', whole(STEP_TASKS))
if due[1] then even_when_full() end
for _, id in ipairs(due) do
  local task = load(id)
  call('ZREM', RETRYING, id)
  if task and task.phase == 'blocked' then
    unblock(task)
    save(task)
  end
end
return #due == STEP_TASKS
