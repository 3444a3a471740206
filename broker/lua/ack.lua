-- uses: fence mail
-- Ends messages, as 'placed' or 'dismissed'. A result's task becomes terminal in the same step.
local session, fate = find_session(ARGV[1], ARGV[2], ARGV[3]), ARGV[4]
if not session.is_current then return refuse_replaced(session) end
if fate == 'placed' and not session.may_place then return 0 end
even_when_full()
local count = 0
for index = 5, #ARGV do
  local delivery = delivery_of(session.id, ARGV[index])
  if delivery then
    conclude(session.id, ARGV[index], delivery, fate)
    count = count + 1
  end
end
return count
