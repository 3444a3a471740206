-- RQ's bookkeeping for a batch of a worker's tasks. Nothing is ever decided from it.
-- Each row is a task id, a registry with its member and score, whether the task is still running, and job fields.
local name = ARGV[1]
even_when_full()
local registries = {}
for _, row in ipairs(decode(ARGV[2])) do
  local id, registry, member, score, is_running, fields = unpack(row)
  if call('EXISTS', RQ_JOB .. id) == 1 and (not is_running or call('SISMEMBER', HELD .. name, id) == 1) then
    call('HSET', RQ_JOB .. id, unpack(fields))
    call('ZADD', registry, score, member)
    if not is_running then registries[registry] = true end
  end
end
for registry in pairs(registries) do
  call('ZREMRANGEBYSCORE', registry, 0, string.sub(now(), 1, -4))
  call('PEXPIRE', registry, RETENTION_MS)
end
return 1
