include('settle')
even_when_full()
-- A worker that had a slot to spare is woken for each new task, so nothing can be waiting for this one,
-- unless it was an item, whose end queues the next.
local had_room = true
for _, done in ipairs(outcomes) do
  local task = load(done.id)
  if is_run_by(task, worker) then
    local attempt = task.attempt
    attempt.outSize, attempt.errSize, attempt.logInResult = done.out_size, done.err_size, done.log_in_result or nil
    had_room = had_room and not task.group and attempt.slot and (call('HGET', WORKER .. worker, attempt.slot) or 0) - attempt.slots < 0
    settle(task, done.reason, done.ending)
    do_chores()
  else
    had_room = false
  end
end
if had_room or not link then return {} end
include('claim')
return claim(worker, link) or {}
