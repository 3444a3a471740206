-- uses: close
-- Makes the caller a session's owner. Returns its incarnation, and the tasks that the last one left unheard.
-- `mode`: 'new' always starts an incarnation; 'keep' stays in the current one if the same process owns it;
-- 'attach' stays in the named one, or fails. `user` is '' with force.
local id, incarnation, mode, owner, machine, info, user = unpack(ARGV)
local session = find_session(id, incarnation, 'owner')
local stays = session.state == 'open' and (session.is_current or (mode == 'keep' and session.owner == owner))
if not stays and (mode == 'attach' or session.is_current) then return refuse_replaced(session) end

if not stays and session.state == 'open' and user ~= '' then
  local its_user = decode(call('HGET', SESSION .. id, 'info')).user
  if its_user ~= user then
    return redis.error_reply('REFUSED session ' .. id .. ' is open for ' .. its_user .. '; use another id, or force')
  end
end

even_when_full()
if stays then
  disown(id)
  call('HSET', SESSION .. id, 'info', info)
  revise(id)
else
  if session.state then leave_tasks(id, 'its session was replaced', session.owner, false) end
  local left = call('LRANGE', LEFT .. id, 0, -1)
  local cost = call('HGET', SESSION .. id, 'cost')
  forget_session(id)
  start_incarnation(id, incarnation, info)
  call('HSET', SESSION .. id, 'left', table.concat(left, ' '))
  if cost then call('HSET', SESSION .. id, 'cost', cost) end
  carry_out_stops()
  session.incarnation = incarnation
end
call('HSET', SESSION .. id, 'owner', owner, 'machine', machine)
call('HSET', OWNERS .. machine, id, owner)
call('ZADD', SESSIONS, now(), id)
return {session.incarnation, session.incarnation == incarnation and mode ~= 'attach' and call('HGET', SESSION .. id, 'left') or ''}
