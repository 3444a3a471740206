-- uses: mail
-- A person's decision to try a message again. The session's reader claims it as if it were new.
local session, id = ARGV[1], ARGV[2]
local delivery = delivery_of(session, id)
if not delivery then return 0 end
delivery.state, delivery.why, delivery.drops, delivery.intent = nil, nil, nil, nil
call('HSET', DELIVERY .. session, id, encode(delivery))
hand_to(session, 'nobody', delivery.entry)
ring_all(LISTENERS .. session, 'mail')
if call('HEXISTS', REVISIONS, session) == 1 then call('HINCRBY', REVISIONS, session, 1) end
return 1
