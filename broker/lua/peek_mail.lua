-- uses: fence entries
-- Up to `count` messages from stream entry `from`, each with whether a wait has reserved it. Claims nothing.
local session = find_session(ARGV[1], ARGV[2], ARGV[3])
local found = {}
if not session.is_current then return found end
for index, entry in ipairs(call('XRANGE', MAIL .. session.id, ARGV[4], '+', 'COUNT', ARGV[5])) do
  local id, envelope, delivery, task = open_entry(session.id, entry)
  delivery.reserved = delivery.state ~= 'submitted' and reserver(delivery, task) and true or false
  found[index] = for_python(id, envelope, delivery, task)
end
return found
