-- uses: settle
-- Records how a task ended, if this worker still holds it, and refills its slot in the same step.
local name, link, id, reason, ending, out_size, err_size, log_in_result = unpack(ARGV)
even_when_full()
local task = load(id)
if task and task.phase == 'started' and task.worker == name then
  task.outSize, task.errSize = tonumber(out_size), tonumber(err_size)
  task.logInResult = log_in_result == '1' or nil
  -- A worker that had a slot to spare is rung for each new task, so nothing can be waiting for this one.
  local had_room = task.slot and (call('HGET', WORKER .. name, task.slot) or 0) - task.slots < 0
  settle(task, reason, ending)
  carry_out_stops()
  if had_room then return {} end
end
-- uses: claim
return claim(name, link) or {}
