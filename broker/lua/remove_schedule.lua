-- uses: schedules
-- `user` is '' with --force.
local id, user = ARGV[1], ARGV[2]
local its_user = call('HGET', SCHEDULE .. id, 'user')
if its_user and user ~= '' and its_user ~= user then
  return redis.error_reply('REFUSED schedule ' .. id .. ' belongs to ' .. its_user .. '; add --force to remove it')
end
even_when_full()
return remove_schedule(id)
