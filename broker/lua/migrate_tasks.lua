local call = redis.call
if call('GET', FORMAT) ~= MIGRATING then return end
call('DEL', NOTHING)
for _, row in ipairs(tasks) do
  if call('HGET', TASK .. row.id, 'state') == row.before then
    local task = cjson.decode(row.after)
    call('HSET', TASK .. row.id, 'state', row.after)
    if call('EXISTS', RQ_JOB .. row.id) == 1 then call('HSET', RQ_JOB .. row.id, 'description', task.name or '') end
    if task.envFile then call('ZADD', ENV_FILE_TASKS .. task.envFile, task.seq, row.id) end
    if task.phase == 'queued' then
      -- They keep their launch order, ahead of any task that comes later.
      local lane = task.persistent and 'persistent' or task.kind
      local turns = TURNS .. lane .. ':' .. task.queue
      call('ZADD', READY .. lane .. ':' .. task.queue, task.seq, row.id)
      call('ZADD', turns, 'GT', task.seq, task.session)
      call('PEXPIRE', turns, RETENTION_MS)
      call('ZADD', LANES .. task.queue, 'LT', task.seq - 2 ^ 40, lane)
      call('SADD', QUEUES, task.queue)
    end
  end
end
