-- A workspace's pack stays while a task may need it, and then briefly for the workers that have yet to fetch it.
local function expire_pack(pack, milliseconds)
  for _, prefix in ipairs({PACK, PACK_TASKS, PACK_WORKERS}) do call('PEXPIRE', prefix .. pack, milliseconds) end
end

local function drop_pack_if_unneeded(pack)
  if call('EXISTS', PACK_TASKS .. pack) == 1 then return end
  if call('EXISTS', PACK_WORKERS .. pack) == 0 then return call('UNLINK', PACK .. pack) end
  if call('PTTL', PACK .. pack) > 30000 then expire_pack(pack, 30000) end
end

local function lend_packs(from, to)
  call('COPY', TASK_PACKS .. from, TASK_PACKS .. to)
  for _, pack in ipairs(call('HKEYS', TASK_PACKS .. to)) do
    if pack ~= '' then call('SADD', PACK_TASKS .. pack, to) end
  end
end

local function release_packs(id)
  for _, pack in ipairs(call('HKEYS', TASK_PACKS .. id)) do
    call('SREM', PACK_TASKS .. pack, id)
    drop_pack_if_unneeded(pack)
  end
  call('DEL', TASK_PACKS .. id, SUPPLIER .. id)
  call('HDEL', WANTS, id)
end
