-- uses: fence
-- The service list, which is empty for an owner that has been replaced.
local session = find_session(ARGV[1], ARGV[2], 'guest')
return session.is_current and call('HVALS', LIVE .. session.id) or {}
