include('tasks')
-- A worker as a claim sees it: what it has `free`, and how `busy` it is, in tasks.
local function worker_named(name)
  local plan, link, draining, short, idle, left, own, shell, agent =
    unpack(call('HMGET', WORKER .. name, 'plan', 'link', 'draining', 'short', 'idle', 'left', 'own', 'shell', 'agent'))
  if not plan then return nil end
  plan, own, shell, agent = decode(plan), own or 0, shell or 0, agent or 0
  return {
    plan = plan, link = link, draining = draining, is_short = short == '1', idle = idle, left = left,
    free = {own = plan.own - own, shell = plan.shell - shell, agent = plan.agent - agent}, busy = own + shell + agent,
  }
end

-- Which of a worker's slots a task of this kind and queue uses. A persistent one uses none.
local function slot_for(plan, queue, kind)
  if kind == 'persistent' then return nil end
  if plan.oneCap or queue == plan.queues[1] or queue == plan.host then return 'own' end
  return kind == 'subagent' and 'agent' or 'shell'
end
