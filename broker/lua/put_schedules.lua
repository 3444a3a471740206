-- uses: fence schedules
-- Stores schedules for a session. For scope 'project' they replace all of the project's earlier ones.
-- One that is already there keeps its latest task, and its next occurrence unless its timing has changed.
local session = find_session(ARGV[1], ARGV[2], ARGV[3])
local scope, user, given = ARGV[4], ARGV[5], {}
if scope ~= 'project' and (not session.is_current or (session.state and session.state ~= 'open')) then
  return refuse_replaced(session)
end
for index = 6, #ARGV, 7 do
  local id, plan, timing, launch, due, env_file, machine = unpack(ARGV, index, index + 6)
  local key, keepers = SCHEDULE .. id, keepers_of(id)
  local is_new = call('HGET', key, 'timing') ~= timing or is_resting(id)
  given[id], keepers[session.id] = true, true
  call('HSET', key, 'plan', plan, 'launch', launch, 'timing', timing, 'envFile', env_file, 'machine', machine)
  call('HSET', key, 'scope', scope, 'user', user, 'keepers', encode(keepers))
  if scope ~= 'project' and session.owner then call('HSET', key, 'owned', 1) end
  call('SADD', SCHEDULES_OF .. session.id, id)
  if is_new then
    call('HSET', key, 'due', due)
    call('HDEL', key, 'verdict', 'error', 'restingSince')
    look_again_at(id, due)
  end
end
if next(given) then stamp_format() end
if scope == 'project' then
  for _, id in ipairs(call('SMEMBERS', SCHEDULES_OF .. session.id)) do
    if not given[id] and call('HGET', SCHEDULE .. id, 'scope') == scope then remove_schedule(id) end
  end
end
return 1
