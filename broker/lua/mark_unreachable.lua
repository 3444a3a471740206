include('mail')
local its_beat, plan, stored = unpack(call('HMGET', WORKER .. worker, 'beat', 'plan', 'notices'))
if tonumber(its_beat or '') ~= beat then return 0 end
even_when_full()
local notices, waits = decode(stored or '{}'), {}
for _, row in ipairs(held) do
  local task = load(row.id)
  if is_run_by(task, worker) and not task.attempt.unreachableSince then
    task.attempt.unreachableSince = now()
    save(task)
    publish(task)
    local subject = task.group and load(task.group) or task
    for token in pairs(task.waiters or {}) do waits[token] = task end
    for token in pairs(subject.waiters or {}) do waits[token] = task end
    if row.notice and not subject.unlisted then
      local id = 'unreachable-' .. task.id .. '-' .. now()
      post(subject.session, id, row.notice, {task = subject.id, role = 'unreachable'})
      revise(subject.session)
      notices[id] = subject.session
    end
  end
end
for token, task in pairs(waits) do wake(token, unreachable_word(task)) end

-- With no link it can claim nothing until it has enrolled again, which undoes all of this.
call('HDEL', WORKER .. worker, 'link', 'idle')
call('HSET', WORKER .. worker, 'notices', encode(notices))
if is_last then call('HSET', WORKER .. worker, 'unreachable', now()) end
for _, queue in ipairs(decode(plan).queues) do
  call('SREM', IDLE_WORKERS .. queue, worker)
  call('SREM', RQ_QUEUE_WORKERS .. queue, RQ_WORKER .. worker)
end
return 1
