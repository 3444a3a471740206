-- uses: fence entries
-- A wait's reply is about to carry these messages, so they count as submitted. Returns those that it may stand for:
-- all but the ones that are gone, or that the host already has by another way.
local session, token = find_session(ARGV[1], ARGV[2], ARGV[3]), ARGV[4]
if not session.may_place then return refuse_replaced(session) end
even_when_full()
local handed = {}
for index = 5, #ARGV do
  local delivery = delivery_of(session.id, ARGV[index])
  if delivery and (delivery.state ~= 'submitted' or delivery.reply == token) then
    delivery.state, delivery.why, delivery.reply = 'submitted', nil, token
    save_delivery(session.id, ARGV[index], delivery)
    local entry = call('XRANGE', MAIL .. session.id, delivery.entry, delivery.entry)[1]
    handed[#handed + 1] = for_python(open_entry(session.id, entry))
  end
end
revise(session.id)
return handed
