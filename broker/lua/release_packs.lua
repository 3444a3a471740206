-- uses: packs
-- A worker is done with the named packs, and a task (unless its id is '') with all of its own.
local id, worker = ARGV[1], ARGV[2]
even_when_full()
for index = 3, #ARGV do
  call('SREM', PACK_WORKERS .. ARGV[index], worker)
  call('HDEL', WORKER_PACKS .. worker, ARGV[index])
  drop_pack_if_unneeded(ARGV[index])
end
if id ~= '' then release_packs(id) end
return 1
