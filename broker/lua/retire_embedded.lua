-- Before a private worker starts: any earlier one, such as an older version's, finishes its tasks and takes no more.
for _, name in ipairs(call('SMEMBERS', WORKERS)) do
  local plan = call('HGET', WORKER .. name, 'plan')
  if plan and decode(plan).embedded then
    call('HSETNX', WORKER .. name, 'draining', 'retire')
    ring(name, '')
  end
end
return 1
