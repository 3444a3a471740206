include('tasks')
local task = load(id)
if not task then return refuse_unknown(id) end
local attempt = task.attempt
if not attempt then return redis.error_reply('REFUSED task ' .. id .. ' has not started') end
local workers = {}
if call('HEXISTS', WORKER .. attempt.worker, 'link') == 1 then workers[1] = attempt.worker end
if task.phase ~= 'started' and (turn > 0 or not workers[1]) then
  for _, name in ipairs(call('SMEMBERS', WORKERS)) do
    local plan = decode(call('HGET', WORKER .. name, 'plan') or '{}')
    if name ~= attempt.worker and plan.machine == attempt.machine and plan.logDir == attempt.logDir then
      workers[#workers + 1] = name
    end
  end
end
if workers[1] then
  even_when_full()
  wake(workers[turn % #workers + 1], encode({task = id, token = token, service = service, request = request}))
end
return {attempt.host, #workers}
