-- Stops a worker from taking tasks, and tells it what to do with those that it has.
local name, order = ARGV[1], ARGV[2]
if call('EXISTS', WORKER .. name) == 0 then return 0 end
even_when_full()
call('HSET', WORKER .. name, 'draining', order)
ring(name, '')
return 1
