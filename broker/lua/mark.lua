-- uses: fence mail
-- Stores how far messages have got. Answers for each: 'ok', 'gone', or 'reserved' if a wait has taken it
-- over or someone else has submitted it. `marker` names the caller, and is a wait's token when a wait submits.
local session = find_session(ARGV[1], ARGV[2], ARGV[3])
local state, why, drops, intent, marker = unpack(ARGV, 4, 8)
if not session.may_place then return refuse_replaced(session) end
even_when_full()
local answers = {}
for index = 9, #ARGV do
  local id = ARGV[index]
  local delivery = delivery_of(session.id, id)
  local is_with_host = delivery and delivery.state == 'submitted' and state == 'submitted'
  local wait = delivery and not is_with_host and reserver(delivery, delivery.task and load(delivery.task))
  if wait == marker then wait = nil end
  local answer = not delivery and 'gone' or (wait or (is_with_host and delivery.marker ~= marker)) and 'reserved' or 'ok'
  if answer == 'ok' or wait then
    delivery.state, delivery.why, delivery.marker = wait and 'waiting' or state, why ~= '' and why or nil, marker
    delivery.drops = math.max(tonumber(drops) or 0, delivery.drops or 0)
    if intent ~= '' then delivery.intent = intent end
    call('HSET', DELIVERY .. session.id, id, encode(delivery))
    if wait then hand_to(session.id, wait, delivery.entry) end
  end
  answers[index - 8] = answer
end
if session.state == 'open' then call('HINCRBY', REVISIONS, session.id, 1) end
return answers
