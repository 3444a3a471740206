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
    settle(task, done.reason, done.ending)
    do_chores()
  end
end
if not (should_claim and link) then return {} end
include('claim')
return claim(worker, link) or {}
