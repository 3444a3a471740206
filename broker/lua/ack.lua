-- uses: fence mail
-- Ends messages. A result's task becomes terminal in the same step. `fate` is 'placed', 'dismissed', or 'waited':
-- placed by a wait's reply, which says nothing about a copy that the host was given before.
local session, fate = find_session(ARGV[1], ARGV[2], ARGV[3]), ARGV[4]
if not session.is_current then return refuse_replaced(session) end
if fate ~= 'dismissed' and not session.may_place then return 0 end
even_when_full()
local count = 0
for index = 5, #ARGV do
  local delivery = delivery_of(session.id, ARGV[index])
  if delivery and not (fate == 'waited' and delivery.state == 'submitted') then
    conclude(session.id, ARGV[index], delivery, fate == 'waited' and 'placed' or fate)
    count = count + 1
  end
end
return count
