"""Every key that pitasks uses. A name that ends in `:` takes the suffix in its comment.

A Lua script has each of these names as a constant. stored.py declares the fields of the hashes and of their JSON.
"""

FORMAT = "pitasks:format"  # string: the stored format's version
SEQUENCE = "pitasks:sequence"  # counter: launch order
MIGRATING = "1 to 2"  # its value while a migration is under way
NOTHING = "pitasks:nothing"  # never exists

# Tasks. Their keys expire 7 days after the task is terminal.
TASK = "pitasks:task:"  # id; hash
KEYED = "pitasks:keyed:"  # digest of session and --key; string: task id and command digest
CHILDREN = "pitasks:children:"  # id; set: the unfinished tasks that it launched
AWAITED = "pitasks:awaited:"  # id; set: other unfinished tasks that it may wait for, such as detached children
DEPENDENTS = "pitasks:dependents:"  # id; set: the tasks that start after it
BLOCKED = "pitasks:blocked"  # set: every task that waits for another
ENV_FILE_TASKS = "pitasks:env-file-tasks:"  # path; sorted set: the unfinished tasks whose environment is in that file
INPUT = "pitasks:input:"  # id; list: what was sent to its stdin and not yet written
LOG = "pitasks:log:"  # id:channel:head or id:channel:tail; stream: raw output, by offset
ENDED_LOGS = "pitasks:ended-logs"  # list: "id bytes", oldest first
ENDED_LOG_BYTES = "pitasks:ended-log-bytes"  # counter: their sum

# Maps. A map is a task, and so is each of its items from when it is queued.
MAPS = "pitasks:maps"  # set: those that are under way
MAP_ITEMS = "pitasks:map-items:"  # id; string: each item's text, and a NUL after it
MAP_ENDED = "pitasks:map-ended:"  # id; list: "number reason where-its-output-is" for each item, as they ended
GROUP = "pitasks:group:"  # id; set: its items that are queued or running

# Queues. RQ's list of each has the same tasks, but the order in which they start is kept here.
QUEUES = "pitasks:queues"  # set: those that may have tasks
READY = "pitasks:ready:"  # lane:queue; sorted set: its queued tasks, by rank
TURNS = "pitasks:turns:"  # lane:queue; sorted set: sessions, by the rank of their latest task. It expires
LANES = "pitasks:lanes:"  # queue; sorted set: its lanes that have tasks, by their turn, unless all tasks are plain
LANE_TURN = "pitasks:lane-turn"  # counter: the latest of those turns
RETRYING = "pitasks:retrying"  # sorted set: tasks that wait to be tried again, by when
STRAYS = "pitasks:strays"  # sorted set: tasks whose job has left RQ's queue, by when that was first seen
SURVEYED = "pitasks:surveyed"  # string: exists for a while after someone has compared the queues with RQ's

# Work that was too much for one script. While any is left, no task is claimed.
BACKLOG = "pitasks:backlog"  # list: chores, oldest first
UNTIDY = "pitasks:untidy"  # hash: per queue's key, how far it has been cleared of cancelled jobs
TIDIED = "pitasks:tidied:"  # queue's key; list: the jobs kept so far
BACKLOG_WORKER = "pitasks:backlog-worker"  # string: the one worker that is helping

# Sessions. Their keys expire 7 days after the session closes.
LIVE = "pi-async-tasks/live:v1:"  # session; hash: the public service list
SESSION = "pitasks:session:"  # session; hash
SESSIONS = "pitasks:sessions"  # sorted set: open sessions, by when they were last heard from
REVISIONS = "pitasks:revisions"  # hash: per session, a count that moves when its list or mailbox does
OWNERS = "pitasks:owners:"  # machine; hash: session to the process that owns it
HISTORY = "pitasks:history:"  # session; sorted set: its tasks, by launch order
ENDED = "pitasks:ended:"  # kind:session; list: its listed terminal tasks, oldest first
LEFT = "pitasks:left:"  # session; list: tasks whose results were owed when it closed

# Relay.
MAIL = "pitasks:mail:"  # session; stream: unacknowledged messages, read through the group `relay`
DELIVERY = "pitasks:delivery:"  # session; hash: per message, its stream entry, state and drops
RECEIPT = "pitasks:receipt:"  # message id; string: what became of a peer message
LISTENERS = "pitasks:listeners:"  # session; set: tokens to wake when mail comes
PINGABLE = "pitasks:pingable:"  # session; set: tokens of waits that a ping interrupts
RESERVATION = "pitasks:reservation:"  # token; string: exists while a wait or a reader is alive
RESERVED_BY = "pitasks:reserved-by:"  # token; string: its machine and process, until it is released
WAKE_UPS = "pitasks:wake-ups:"  # token or worker; list: what it blocks on

# Workers.
WORKERS = "pitasks:workers"  # set: their names
WORKER = "pitasks:worker:"  # name; hash
ASSIGNED = "pitasks:assigned:"  # name; set: the tasks that it runs
IDLE_WORKERS = "pitasks:idle-workers:"  # queue; set: the workers that have room for a plain task
BOOKED = "pitasks:booked:"  # machine; set: its running tasks that have needs

# Not a key but a pub/sub channel, so nothing of it is stored.
STREAM = "pitasks:stream:"  # id:token:0 towards the client, and id:token:1 towards the worker

# Subagents. These expire after 7 days.
REVIEW = "pitasks:review:"  # session; string: its review state
HOLDER = "pitasks:holder:"  # conversation; string: the queue of the machine that has it saved
RESUMABLE = "pitasks:resumable:"  # id; string: how to launch a subagent's saved conversation again

# Workspaces. A pack goes when no task or worker needs it. Every key here expires.
PACK = "pitasks:pack:"  # digest of its trees; hash: git objects, in numbered chunks
PACK_TASKS = "pitasks:pack-tasks:"  # pack; set: the tasks that need it
PACK_WORKERS = "pitasks:pack-workers:"  # pack; set: the workers that have yet to fetch it
TASK_PACKS = "pitasks:task-packs:"  # id; hash: its packs, until its copy is checked out
WORKER_PACKS = "pitasks:worker-packs:"  # name; hash: the packs sent for it
OFFER = "pitasks:offer:"  # name; string: the git trees that it holds
WANTS = "pitasks:wants"  # hash: per task, the trees that the worker which took it lacks
SUPPLIER = "pitasks:supplier:"  # id; string: exists while someone answers its want
PATCH = "pitasks:patch:"  # id; hash: a summary, and its patch, commits and outputs in numbered chunks
SHELVED = "pitasks:shelved"  # sorted set: each of those parts, by when it expires
SHELF_BYTES = "pitasks:shelf-bytes"  # hash: each part's size, and their sum under the empty name

# Schedules. They last until they are removed, or their session has been closed for 7 days.
SCHEDULE = "pitasks:schedule:"  # id; hash
SCHEDULES = "pitasks:schedules"  # sorted set: all of them, by when a worker should next look
SCHEDULES_OF = "pitasks:schedules-of:"  # session; set: its schedules

# RQ's own. A test holds these to RQ's values, since importing RQ would double a command's start-up time.
RQ_PREFIX = "pitasks."  # a queue's name in RQ is this and its name here
RQ_JOB = "rq:job:"
RQ_QUEUE = "rq:queue:pitasks."
RQ_QUEUES = "rq:queues"
RQ_QUEUE_WORKERS = "rq:workers:pitasks."
RQ_WORKER = "rq:worker:"
RQ_WORKERS = "rq:workers"
RQ_STARTED = "rq:wip:pitasks."
RQ_SUSPENDED = "rq:suspended"
