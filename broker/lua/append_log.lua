include('tasks')
local task = load(id)
if not is_run_by(task, worker, number) then return end
local half, field, log = REDIS_LOG_BYTES / 2, channel .. 'Size', LOG .. log_name(id, task.attempt) .. ':' .. channel
local size = task.attempt[field] or 0
for _, piece in ipairs(pieces) do
  local offset, bytes = piece.offset, piece.data
  -- A piece that is sent again after a lost reply may overlap what is here.
  if offset < size then offset, bytes = size, string.sub(bytes, size - offset + 1) end
  if #bytes > 0 then
    call('XADD', log .. (offset < half and ':head' or ':tail'), whole(offset) .. '-1', 'bytes', bytes)
    size = offset + #bytes
  end
end
if size > REDIS_LOG_BYTES then call('XTRIM', log .. ':tail', 'MINID', whole(size - half)) end
task.attempt[field], task.attempt.hasLog = size, true
save(task)
for token, mode in pairs(task.waiters or {}) do
  local follows = string.sub(mode, -6) == 'follow'
  if follows and is_alive(token) and call('EXISTS', WAKE_UPS .. token) == 0 then wake(token, 'output') end
end
