-- What every script starts with. Its arguments and the upper-case names are declared ahead of this: see requests.py.
-- An error does not roll back, so a script makes all of its checks before its first write.
-- Numbers go to Redis as text where they can, since it formats each one as a float.
local call, encode, decode = redis.call, cjson.encode, cjson.decode

local stored_format = call('GET', FORMAT)
if stored_format and stored_format ~= FORMAT_VERSION then
  return redis.error_reply('FORMAT ' .. stored_format)
end

local function stamp_format()
  if not stored_format then call('SET', FORMAT, FORMAT_VERSION) end
end

-- The server's epoch milliseconds, as text, which neither Lua nor cjson can round.
local clock
local function now()
  if not clock then
    local time = call('TIME')
    clock = time[1] .. string.sub('00000' .. time[2], -6, -4)
  end
  return clock
end

local function whole(number) return string.format('%d', number) end

-- At maxmemory Redis refuses a script's first write if it could add data. After a DEL it lets the script finish.
local function even_when_full() call('DEL', NOTHING) end

local function is_alive(token) return call('EXISTS', RESERVATION .. token) == 1 end

local function reserve(token) call('SET', RESERVATION .. token, '', 'PX', RESERVATION_MS) end

local WAKE_UP_MS = '60000'

-- Tokens that agree up to a slash share a list.
local function wake(token, word)
  local list = WAKE_UPS .. string.match(token, '^[^/]*')
  if call('RPUSH', list, word) == 1 then call('PEXPIRE', list, WAKE_UP_MS) end
end

local function wake_all(set, word)
  local tokens = call('SMEMBERS', set)
  if tokens[1] then
    for _, token in ipairs(tokens) do wake(token, word) end
    call('DEL', set)
  end
end
