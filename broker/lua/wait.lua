-- uses: fence mail
-- Has each task's result rung on `token`'s bell, now or when it ends. Mode 'take' also reserves the result's
-- message, where the caller may place it; '-ready' rings at the ready line too; 'follow' at new output.
-- Returns the ids that are reserved, and those whose message the host already has.
local session = find_session(ARGV[1], ARGV[2], ARGV[3])
local token, wanted, pingable = ARGV[4], ARGV[5], ARGV[6] == '1'
local tasks = {}
for index = 7, #ARGV do
  local task = load(ARGV[index])
  if not task then
    ring(token, 'unknown')
    return refuse_unknown(ARGV[index])
  end
  tasks[index - 6] = task
end
even_when_full()
hold(token)
if pingable then
  call('SADD', PINGABLE .. session.id, token)
  call('PEXPIRE', PINGABLE .. session.id, RETENTION_MS)
end
local reserved, submitted = {}, {}
for _, task in ipairs(tasks) do
  local mode = wanted
  local is_ours = session.may_place and task.session == session.id and task.incarnation == session.incarnation
  local delivery = is_ours and task.phase == 'completing' and delivery_of(session.id, 'result-' .. task.id)
  local is_with_host = is_ours and (task.heard or delivery and delivery.state == 'submitted')
  if is_with_host then submitted[#submitted + 1] = task.id end
  if is_with_host or not (is_ours and task.delivers and task.phase ~= 'terminal') then
    mode = string.gsub(mode, '^take', 'look')
  elseif string.sub(mode, 1, 4) == 'take' then
    reserved[#reserved + 1] = task.id
  end
  if task.phase ~= 'terminal' then
    local waiters = {[token] = mode}
    for other, its_mode in pairs(task.waiters or {}) do
      if other ~= token and is_alive(other) then waiters[other] = its_mode end
    end
    task.waiters = waiters
    save(task)
  end
  if task.reason or (task.ready and string.sub(mode, -5) == 'ready') then
    ring(token, result_of(task))
  elseif mode == 'follow' then
    ring(token, 'output')
  elseif pingable and task.asker and is_alive(task.asker) then
    local ping = delivery_of(task.session, task.ping)
    if ping and ping.state ~= 'submitted' then ring(token, 'ping') end
  end
end
return {reserved, submitted}
