-- The budget for patches and outputs. An entry is a task's id and a part's prefix.
local function give_room_back(entry)
  local size = call('HGET', SHELF_BYTES, entry)
  if size then
    call('HDEL', SHELF_BYTES, entry)
    call('HINCRBY', SHELF_BYTES, '', whole(-tonumber(size)))
  end
  call('ZREM', SHELVED, entry)
end
