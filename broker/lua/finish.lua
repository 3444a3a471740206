include('settle')
even_when_full()
-- A worker that left nothing behind at its last claim is woken for each new task, so none can be waiting for this
-- room, unless the end of a map's item queues the next.
local should_claim = call('HGET', WORKER .. worker, 'left') ~= 'none'
for _, done in ipairs(outcomes) do
  local task = load(done.id)
  if is_run_by(task, worker, done.number) then
    local attempt = task.attempt
    attempt.outSize, attempt.errSize, attempt.logInResult = done.out_size, done.err_size, done.log_in_result or nil
    should_claim = should_claim or task.group
    -- A second more than it took is no ordinary delay.
    local ended_at = done.took_ms and attempt.startedAt + math.max(done.took_ms, 0)
    if ended_at and now() - ended_at > 1000 then task.endedAt = whole(ended_at) end
    settle(task, done.reason, done.ending)
    do_chores()
  elseif task and task.reason == 'lost' then
    include('reaching')
    keep_late_outcome(task, worker, done)
  end
end
if not (should_claim and link) then return {} end
include('claim')
return claim(worker, link) or {}
