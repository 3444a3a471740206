-- uses: packs
-- Ties a pack to a task, and tells the named workers to fetch it. Launches of the same content share one pack.
-- `draft` names the upload to use if there is none yet. Returns 0 if there is neither.
local pack, draft, label, id = unpack(ARGV, 1, 4)
if call('EXISTS', PACK .. pack) == 1 then
  call('UNLINK', PACK .. draft)
elseif call('EXISTS', PACK .. draft) == 1 then
  call('RENAME', PACK .. draft, PACK .. pack)
else
  return 0
end
-- A task that stopped waiting meanwhile would never release it.
if call('EXISTS', TASK_PACKS .. id) == 0 then
  drop_pack_if_unneeded(pack)
  return 1
end
call('HSET', TASK_PACKS .. id, pack, label)
call('SADD', PACK_TASKS .. pack, id)
for index = 5, #ARGV do
  call('SADD', PACK_WORKERS .. pack, ARGV[index])
  call('HSET', WORKER_PACKS .. ARGV[index], pack, label)
  call('PEXPIRE', WORKER_PACKS .. ARGV[index], '60000')
end
expire_pack(pack, RETENTION_MS)
return 1
