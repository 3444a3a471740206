-- uses: settle claim
-- Records how a task ended, if this worker still holds it, and takes the next tasks in the same step.
local name, link, id, reason, ending, out_size, err_size, log_in_result = unpack(ARGV)
even_when_full()
local task = load(id)
if task and task.phase == 'started' and task.worker == name then
  task.outSize, task.errSize = tonumber(out_size), tonumber(err_size)
  task.logInResult = log_in_result == '1' or nil
  settle(task, reason, ending)
  carry_out_stops()
end
return claim(name, link) or {}
