-- uses: fence mail
-- Sends a message to an open session. Peer mail carries a hop count: one more than that of the message
-- that it answers, which is the last one placed from that same peer within 10 minutes unless `hops` is given.
local sender = find_session(ARGV[1], ARGV[2], ARGV[3])
local to, id, envelope, is_peer_mail, hops = ARGV[4], ARGV[5], ARGV[6], ARGV[7] == '1', tonumber(ARGV[8])
if call('EXISTS', RECEIPT .. id) == 1 then return 1 end
if not sender.is_current or (ARGV[2] ~= '' and sender.state ~= 'open') then return refuse_replaced(sender) end
if call('HGET', SESSION .. to, 'state') ~= 'open' then
  return redis.error_reply('REFUSED session ' .. to .. ' is not open; `pitasks peers` lists those that are')
end
local delivery = {}
if is_peer_mail then
  local last = call('HMGET', SESSION .. sender.id, 'lastPeer', 'lastHops', 'lastPeerAt')
  local is_reply = last[1] == to and now() - last[3] < 600000
  delivery.hops, delivery.sender = hops or (is_reply and last[2] + 1) or 1, sender.id
  if delivery.hops > PEER_HOPS then
    return redis.error_reply('REFUSED this chain of replies has reached ' .. whole(PEER_HOPS) .. ' hops; stop replying')
  end
end
call('SET', RECEIPT .. id, 'waiting', 'PX', is_peer_mail and RETENTION_MS or 60000)
post(to, id, envelope, delivery)
call('HINCRBY', REVISIONS, to, 1)
return 1
