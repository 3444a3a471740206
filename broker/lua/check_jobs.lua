include('queues', 'settle')
even_when_full()
if is_behind() then return 0 end

-- Also returns whether that is certain.
local function why_astray(task, status)
  if not status then return 'its RQ job was removed, as by `rq empty`', true end
  if status == 'canceled' then return 'its RQ job was cancelled', true end
  if task.phase == 'queued' and not call('LPOS', RQ_QUEUE .. task.queue, task.id) then
    return 'its RQ job left the queue without being run, as when an `rq worker` has no `-S json`', status == 'failed'
  end
end

local count = 0
local function check(id, status)
  local task = load(id)
  local is_waiting, why, is_certain = task and not task.reason and not task.attempt, nil, false
  if is_waiting then why, is_certain = why_astray(task, status) end
  if why then
    count = count + 1
    call('ZADD', STRAYS, 'NX', now(), id)
  end
  if not why or is_certain or now() - call('ZSCORE', STRAYS, id) >= patience then
    call('ZREM', STRAYS, id)
    if why then
      cancel({id}, why)
    elseif is_waiting and task.phase == 'queued' and not call('ZSCORE', key_of(lane_of(task), task.queue), id) then
      join_lane(task)
    end
  end
  if queue and not (is_waiting and task.queue == queue) then call('LREM', RQ_QUEUE .. queue, '0', id) end
end

for _, id in ipairs(ids) do
  local status = call('HGET', RQ_JOB .. id, 'status')
  if queue or status ~= 'deferred' then check(id, status) end
end
do_chores()
return count
