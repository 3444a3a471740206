include('tasks')
-- A session's mailbox. The stream holds each message; the delivery hash holds how far it has got.
local function save_delivery(session, id, delivery) call('HSET', DELIVERY .. session, id, encode(delivery)) end

-- A closed session has no revision, and must not be given one that nothing would remove.
local function revise(session)
  if call('HEXISTS', REVISIONS, session) == 1 then call('HINCRBY', REVISIONS, session, '1') end
end

local function post(session, id, envelope, delivery)
  delivery.entry = call('XADD', MAIL .. session, '*', 'id', id, 'envelope', envelope)
  save_delivery(session, id, delivery)
  wake_all(LISTENERS .. session, 'mail')
end

local function delivery_of(session, id)
  local stored = call('HGET', DELIVERY .. session, id)
  return stored and decode(stored)
end

local function remove(session, id, delivery)
  call('XACK', MAIL .. session, 'relay', delivery.entry)
  call('XDEL', MAIL .. session, delivery.entry)
  call('HDEL', DELIVERY .. session, id)
end

-- Takes back an event that no longer makes sense, unless the host already has it.
local function withdraw(session, id)
  local delivery = id and delivery_of(session, id)
  if delivery and delivery.state ~= 'submitted' then remove(session, id, delivery) end
end

-- The end of a message. `fate` is 'placed', or why it never will be.
local function conclude(session, id, delivery, fate)
  remove(session, id, delivery)
  if delivery.hops then call('SET', RECEIPT .. id, fate, 'PX', RETENTION_MS) end
  local task = delivery.role == 'result' and load(delivery.task)
  if task and task.phase == 'completing' then
    move(task, fate == 'placed' and 'place' or 'abandon')
    task.heard, task.waiters = fate == 'placed', nil
    if task.ready then withdraw(session, 'ready-' .. task.id) end
    save(task)
    publish(task)
    retire(task)
  else
    revise(session)
  end
end

-- The peer mail that a session has lately been given: the hops of the last, and of each peer's unanswered one.
local function chain_of(session)
  local stored = call('HGET', SESSION .. session, 'chain')
  local chain = stored and decode(stored)
  return chain and now() - chain.at < 600000 and chain or {last = 0, unanswered = {}}
end

-- Noted when a message is handed out, since its reader may reply before it acknowledges.
local function note_hops(session, delivery)
  if not delivery.hops then return end
  local chain = chain_of(session)
  chain.at, chain.last, chain.unanswered[delivery.sender] = now(), delivery.hops, delivery.hops
  call('HSET', SESSION .. session, 'chain', encode(chain))
end

-- The live wait that has reserved a message, if any. `is_there` may stand in for `is_alive`.
local function reserver(delivery, task, is_there)
  for token, mode in pairs(task and task.waiters or {}) do
    local wants_it = (delivery.role == 'result' and string.sub(mode, 1, 4) == 'take')
      or mode == 'take-' .. (delivery.role or '')
    if wants_it and (is_there or is_alive)(token) then return token end
  end
end

-- A wake-up for a wait that ends at a task's watch lines.
local function watch_word(task, id, envelope) return 'watch\n' .. id .. '\n' .. result_of(task) .. '\n' .. envelope end

local function hand_to(session, consumer, entry)
  call('XCLAIM', MAIL .. session, 'relay', consumer, 0, entry, 'JUSTID')
end
