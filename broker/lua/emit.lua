include('settle')

local function become_ready(task)
  task.ready = true
  release_dependents(task, true)
  for token, mode in pairs(task.waiters or {}) do
    if mode == 'take-ready' or mode == 'look-ready' then wake(token, result_of(task)) end
    if mode == 'follow' then wake(token, 'output') end
  end
end

local task = load(id)
if not task then return refuse_unknown(id) end
if number and task.attempt and number ~= (task.attempt.number or 1) then return 1 end
if role == 'ping' and (task.phase ~= 'started' or task.unlisted) then
  return redis.error_reply('REFUSED nobody is waiting for task ' .. id .. ', so nobody can answer; decide for yourself')
end
if task.phase ~= 'started' or message == task.event or message == task.ping or (role == 'ready' and task.ready) then
  return 1
end
-- An item's events are its map's, which is ready once all of its items are.
if task.group and role ~= 'ping' then
  include('feeding')
  local child, other, tally = task, load_map(task.group)
  task = other
  if not task or message == task.event then return 1 end
  id = task.id
  if role == 'ready' then
    even_when_full()
    become_ready(child)
    save(child)
    tally.ready = (tally.ready or 0) + 1
    save_tally(task, tally)
    do_chores()
    if tally.ready ~= tally.total then return 1 end
    message, envelope = 'ready-' .. id, string.gsub(envelope, 'task ' .. child.id, 'map ' .. id .. ', down to its item')
  end
end
if role == 'watch' and task.event and delivery_of(task.session, task.event) then return 0 end
even_when_full()
if not task.unlisted and (task.delivers or role == 'ping') then
  post(task.session, message, envelope, {task = id, role = role})
  call('HINCRBY', REVISIONS, task.session, '1')
end
if role == 'watch' then
  task.event = message
  for token, mode in pairs(task.waiters or {}) do
    if string.sub(mode, -5) == 'watch' then wake(token, watch_word(task, message, envelope)) end
  end
elseif role == 'ping' then
  task.ping, task.asker = message, asker
  reserve(asker)
  call('HDEL', TASK .. id, 'answer')
  wake_all(PINGABLE .. task.session, 'ping')
else
  become_ready(task)
end
save(task)
do_chores()
return 1
