include('shelf')
local fields, is_whole = {}, count > 0
for number = 1, math.min(count, REDIS_SHELF_BUDGET / SHELF_CHUNK) do
  fields[number] = prefix .. (number - 1)
  is_whole = is_whole and call('HEXISTS', PATCH .. id, fields[number]) == 1
end
if is_whole then
  call('HSET', PATCH .. id, prefix .. 'count', whole(count))
  return 1
end
call('HDEL', PATCH .. id, prefix .. 'count', unpack(fields))
give_room_back(id .. ' ' .. prefix)
return 0
