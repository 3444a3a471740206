include('fence', 'mail', 'signatures')
local session = session_of(caller)
local tasks = {}
for index, id in ipairs(ids) do
  local task = load(id)
  if not task then
    wake(token, 'unknown')
    return refuse_unknown(id)
  end
  tasks[index] = task
end
even_when_full()
reserve(token)
if signature then sign(token, signature) end
if pingable then
  call('SADD', PINGABLE .. session.id, token)
  call('PEXPIRE', PINGABLE .. session.id, RETENTION_MS)
end

-- The other process that has a message in hand, unless it has gone silent on another machine.
local function other_reader(delivery)
  local claim = call('XPENDING', MAIL .. session.id, 'relay', delivery.entry, delivery.entry, '1')[1]
  local signer = claim and string.sub(claim[2], 1, 7) == 'reader-' and signer_of(claim[2])
  if not signer or signer == signature then return end
  if is_alive(claim[2]) or share_a_machine(signer, signature or '') then return signer end
  hand_to(session.id, token, delivery.entry)
end

local reserved, submitted, being_read, awaited = {}, {}, {}, 0
local is_in_a_task = waiter and (load(waiter) or {}).phase == 'started'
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
    local reader = delivery and other_reader(delivery)
    if reader then being_read[#being_read + 1] = {task.id, reader} end
  end
  if is_in_a_task and (task.retries or not task.attempt) and not task.reason and task.parent ~= waiter
    and call('SADD', AWAITED .. waiter, task.id) == 1 then
    task.awaitedBy, awaited = task.awaitedBy or {}, awaited + 1
    table.insert(task.awaitedBy, waiter)
  end
  if task.phase ~= 'terminal' then
    local waiters = {[token] = mode}
    for other, its_mode in pairs(task.waiters or {}) do
      if other ~= token and (is_alive(other) or signer_of(other)) then waiters[other] = its_mode end
    end
    task.waiters = waiters
    save(task)
  end
  if task.phase == 'started' and task.attempt.unreachableSince then wake(token, unreachable_word(task)) end
  local event = string.sub(mode, -5) == 'watch' and task.event and delivery_of(task.session, task.event)
  if task.reason or (task.ready and string.sub(mode, -5) == 'ready') then
    wake(token, result_of(task))
  elseif event and event.state ~= 'submitted' then
    local fields = call('XRANGE', MAIL .. task.session, event.entry, event.entry)[1][2]
    wake(token, watch_word(task, task.event, fields[4]))
  elseif mode == 'follow' or (string.sub(mode, -6) == 'follow' and task.attempt and task.attempt.hasLog) then
    wake(token, 'output')
  elseif pingable and task.asker and is_alive(task.asker) then
    local ping = delivery_of(task.session, task.ping)
    if ping and ping.state ~= 'submitted' then wake(token, 'ping') end
  end
end
if awaited > 0 then
  include('parents')
  add_children(load(waiter), awaited)
end
return {reserved, submitted, being_read}
