include('queues', 'claim')
local its = decode(plan)
even_when_full()
-- A stock RQ worker, which has no queues here, makes no claim that could be paused.
if has[1] and is_behind() and not its.queues[1] then
  include('catch_up')
  if catch_up() then return redis.error_reply('REFUSED many tasks are being stopped; this one starts once that is done') end
end
stamp_format()
call('HSET', WORKER .. its.name, 'plan', plan, 'link', link, 'left', 'some')
call('HINCRBY', WORKER .. its.name, 'beat', '1')
call('SADD', WORKERS, its.name)
if call('HEXISTS', WORKER .. its.name, 'notices') == 1 then
  include('reaching')
  end_silence(its.name)
end
for _, id in ipairs(has) do
  local task = load(id)
  if task and task.phase == 'queued' and not (task.earlier and its.queues[1]) then  -- Else it has an attempt that is over.
    leave_lane(task)
    call('LREM', RQ_QUEUE .. task.queue, '1', id)
    start(task, its, not task.persistent and 'own' or nil)
  end
end
if call('EXISTS', MAPS) == 1 then
  include('feeding')
  widen_maps()
end
return {now(), call('SMEMBERS', ASSIGNED .. its.name)}
