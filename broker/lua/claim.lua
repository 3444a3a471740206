-- uses: claim
-- Renews a worker's lease and takes what it has room for. Returns its order to drain, if any, and the tasks.
-- Nil means that the broker no longer knows this worker on this link.
local name, link = ARGV[1], ARGV[2]
even_when_full()
local claimed, draining = claim(name, link)
if not claimed then return false end
call('HINCRBY', WORKER .. name, 'beat', '1')
return {draining, claimed}
