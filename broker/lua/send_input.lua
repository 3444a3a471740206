include('mail')
local task = load(id)
if not task then return refuse_unknown(id) end
if task.inputs and string.find(task.inputs, request, 1, true) then return end
if task.reason then return redis.error_reply('REFUSED task ' .. id .. ' has ended, so it takes no input') end
if task.map then
  return redis.error_reply('REFUSED ' .. id .. ' is a map; send input to one of its items, such as ' .. id .. '.1')
end
if task.asker and is_alive(task.asker) then
  call('HSET', TASK .. id, 'answer', data)
  wake(task.asker, 'answer')
  withdraw(task.session, task.ping)
  task.asker = nil
elseif not task.stdin then
  return redis.error_reply('REFUSED task ' .. id .. (is_subagent(task) and " can't be steered: its runner takes no input"
    or ' has no open stdin; launch it with <<option:stdin>>'))
elseif task.retries and (task.inputBytes or 0) + #data > RETRY_INPUT_BYTES then
  return redis.error_reply('REFUSED task ' .. id .. ' keeps its input for its retries, up to '
    .. whole(RETRY_INPUT_BYTES / MIB) .. ' MiB; put the input in a file')
else
  task.inputBytes = task.retries and (task.inputBytes or 0) + #data
  call('RPUSH', INPUT .. id, data)
  task.hasInput, task.stdin = true, data ~= ''
  if task.attempt then wake(task.attempt.worker, id) end
end
-- The latest requests, so that one sent again after a lost reply is not written twice.
task.inputs = string.sub((task.inputs or '') .. ' ' .. request, -480)
save(task)
