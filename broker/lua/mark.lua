-- uses: fence mail
-- Stores how far messages have got. Answers for each: 'ok', 'gone', or 'reserved' if a wait has taken it over.
local session = find_session(ARGV[1], ARGV[2], ARGV[3])
local state, why, drops, intent = ARGV[4], ARGV[5], tonumber(ARGV[6]), ARGV[7]
if not session.may_place then return refuse_replaced(session) end
even_when_full()

local function mark(id, delivery)
  -- What the host still has is no wait's to take. More drops than before mean that it has lost it.
  local stays_with_host = delivery.state == 'submitted' and state == 'submitted' and drops <= (delivery.drops or 0)
  local wait = not stays_with_host and reserver(delivery, delivery.task and load(delivery.task))
  delivery.state, delivery.why = not wait and state or nil, not wait and why or nil
  delivery.drops, delivery.intent = math.max(drops, delivery.drops or 0), intent
  save_delivery(session.id, id, delivery)
  if wait then hand_to(session.id, wait, delivery.entry) end
  if delivery.state == 'submitted' then note_hops(session.id, delivery) end
  return wait and 'reserved' or 'ok'
end

local answers = {}
for index = 8, #ARGV do
  local delivery = delivery_of(session.id, ARGV[index])
  answers[index - 7] = delivery and mark(ARGV[index], delivery) or 'gone'
end
revise(session.id)
return answers
