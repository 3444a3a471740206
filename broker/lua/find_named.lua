-- No launch pays for an index of names. The task that is meant is nearly always among the latest few.
local page = call('ZRANGE', HISTORY .. session, before, '-inf', 'BYSCORE', 'REV', 'LIMIT', '0', '1000', 'WITHSCORES')
local spelt = encode(name)
for index = 1, #page, 2 do
  local state = call('HGET', TASK .. page[index], 'state')
  if state and string.find(state, spelt, 1, true) and decode(state).name == name then return {page[index], false} end
end
return {false, #page == 2000 and '(' .. page[#page]}
