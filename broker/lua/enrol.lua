-- Registers a worker on a new link, and returns the tasks that the broker says it holds.
-- That is how it learns of a claim whose reply was lost, or that its tasks were given up.
local name, link, plan = unpack(ARGV)
even_when_full()
stamp_format()
call('HSET', WORKER .. name, 'plan', plan, 'link', link)
call('HINCRBY', WORKER .. name, 'beat', 1)
call('SADD', WORKERS, name)
return call('SMEMBERS', HELD .. name)
