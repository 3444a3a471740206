local takers = {}
for _, name in ipairs(call('SMEMBERS', WORKERS)) do
  local stored_plan, draining, unreachable = unpack(call('HMGET', WORKER .. name, 'plan', 'draining', 'unreachable'))
  local plan = stored_plan and not (draining or unreachable) and decode(stored_plan)
  for _, served in ipairs(plan and plan.queues or {}) do
    if served == queue then
      takers[#takers + 1] = {name, plan.machine, call('GET', OFFER .. name) or ''}
      break
    end
  end
end
if copy and #takers == 1 and string.find(takers[1][3], copy, 1, true) then wake(takers[1][1], 'copy ' .. copy) end
return takers
