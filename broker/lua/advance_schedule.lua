-- uses: schedules
-- Records what became of the occurrence at `due`, once, and sets the next. Returns 0 if the schedule has been removed.
local id, due, next_due, task, problem = unpack(ARGV)
local key = SCHEDULE .. id
local stored = call('HGET', key, 'due')
if stored ~= due then return stored and 1 or 0 end
even_when_full()
call('HSET', key, 'due', next_due)
call('HDEL', key, 'verdict', 'parting', 'error')
if task ~= '' then
  call('HSET', key, 'last', task)
  call('HINCRBY', key, 'runs', '1')
elseif problem ~= '' then
  call('HSET', key, 'error', problem)
else
  call('HINCRBY', key, 'skips', '1')
end
look_again_at(id, next_due)
return 1
