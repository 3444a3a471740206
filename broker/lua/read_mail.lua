-- uses: fence entries
-- Claims up to `count` messages for `consumer`: those whose reader or wait has gone, then new ones.
-- With `again`, first all that it already holds. If there are none, `bell` is rung for the next.
-- Nil means that the caller may only look.
local session = find_session(ARGV[1], ARGV[2], ARGV[3])
local consumer, bell, count, again = ARGV[4], ARGV[5], tonumber(ARGV[6]), ARGV[7] == '1'
if not session.is_current then return refuse_replaced(session) end
if session.state and not session.may_place then return false end
even_when_full()
hold(bell)
local mail, claimed = MAIL .. session.id, {}

local function take(entry)
  local id, envelope, delivery, task = open_entry(session.id, entry)
  local wait = delivery.state ~= 'submitted' and reserver(delivery, task)
  if wait then
    hand_to(session.id, wait, entry[1])
  else
    claimed[#claimed + 1] = for_python(id, envelope, delivery, task)
  end
end

local function read_group(from, most)
  local reply = call('XREADGROUP', 'GROUP', 'relay', consumer, 'COUNT', most, 'STREAMS', mail, from)
  local entries = reply and reply[1] and reply[1][2] or {}
  for _, entry in ipairs(entries) do take(entry) end
  return entries[1]
end

local function adopt_from(other)
  while #claimed < count do
    local pending = call('XPENDING', mail, 'relay', '-', '+', count - #claimed, other)
    if not pending[1] then return call('XGROUP', 'DELCONSUMER', mail, 'relay', other) end
    for _, item in ipairs(pending) do
      local entry = call('XCLAIM', mail, 'relay', consumer, 0, item[1])[1]
      if entry then take(entry) end
    end
  end
end

if session.state then
  if again then read_group('0', 1000000000) end
  for _, fields in ipairs(call('XINFO', 'CONSUMERS', mail, 'relay')) do
    if not is_alive(fields[2]) then adopt_from(fields[2]) end
  end
  while #claimed < count and read_group('>', count - #claimed) do end
end
if not claimed[1] then
  call('SADD', LISTENERS .. session.id, bell)
  call('PEXPIRE', LISTENERS .. session.id, 60000)
end
return claimed
