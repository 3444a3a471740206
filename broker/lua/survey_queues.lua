include('ready')
local SHORT = 1000
even_when_full()
if every > 0 and not call('SET', SURVEYED, '', 'NX', 'PX', whole(every)) then return false end
local found = {}
for _, queue in ipairs(call('SMEMBERS', QUEUES)) do
  local ready, listed = call('ZCARD', key_of(PLAIN, queue)), call('LLEN', RQ_QUEUE .. queue)
  for _, lane in ipairs(call('ZRANGE', LANES .. queue, '0', '-1')) do
    if lane ~= PLAIN then ready = ready + call('ZCARD', key_of(lane, queue)) end
  end
  if ready + listed == 0 then
    call('SREM', QUEUES, queue)
  elseif ready ~= listed or listed <= SHORT then
    found[#found + 1] = queue
  end
end
return found
