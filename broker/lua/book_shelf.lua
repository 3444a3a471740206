include('shelf')
local entry = id .. ' ' .. prefix
for _, expired in ipairs(call('ZRANGEBYSCORE', SHELVED, '-inf', now(), 'LIMIT', '0', '1000')) do
  give_room_back(expired)
end
if call('HEXISTS', SHELF_BYTES, entry) == 1 then call('HDEL', PATCH .. id, prefix .. 'count') end
give_room_back(entry)
local most = bytes > SHELF_CHUNK and REDIS_SHELF_BUDGET - REDIS_SHELF_RESERVE or REDIS_SHELF_BUDGET
if bytes <= 0 or tonumber(call('HGET', SHELF_BYTES, '') or 0) + bytes > most then return 0 end
call('HSET', SHELF_BYTES, entry, whole(bytes))
call('HINCRBY', SHELF_BYTES, '', whole(bytes))
call('ZADD', SHELVED, whole(now() + RETENTION_MS), entry)
call('PEXPIRE', SHELF_BYTES, RETENTION_MS)
call('PEXPIRE', SHELVED, RETENTION_MS)
return 1
