local its_beat, plan, notices = unpack(call('HMGET', WORKER .. worker, 'beat', 'plan', 'notices'))
if (beat and its_beat and tonumber(its_beat) ~= beat) or call('EXISTS', ASSIGNED .. worker) == 1 then return 0 end
if notices then
  include('reaching')
  end_silence(worker)
end
call('DEL', WORKER .. worker, WAKE_UPS .. worker, RQ_WORKER .. worker)
call('SREM', WORKERS, worker)
call('SREM', RQ_WORKERS, RQ_WORKER .. worker)
for _, queue in ipairs(plan and decode(plan).queues or {}) do
  call('SREM', IDLE_WORKERS .. queue, worker)
  call('SREM', RQ_QUEUE_WORKERS .. queue, RQ_WORKER .. worker)
end
return 1
