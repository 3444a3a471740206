"""The plain commands that may pass a door, with the keys that each may be given and the kind of the key's suffix.

grant.py has the kinds. A script is opened where it is declared, with `@open_to`.
"""

from pitasks.broker import keys

# By command, and then by the start of the key.
Commands = dict[str, dict[bytes, str]]

# These tell no more than a number.
COUNTS = ("PING", "TIME", "EXISTS", "SCARD", "LLEN", "HLEN", "ZSCORE")

# For confined tasks, and so for added machines too.
_TASKS = [
    ("HGET", {keys.TASK: "task_or_this", keys.PATCH: "streamed_task"}),
    ("GET", {keys.MAP_ITEMS: "task"}),
    ("SET", {keys.MAP_ITEMS: "new_map"}),
    ("LRANGE", {keys.MAP_ENDED: "task"}),
    ("XRANGE", {keys.LOG: "log"}),
    ("HVALS", {keys.LIVE: "seen_session"}),
    ("ZRANGE ZSCAN", {keys.HISTORY: "seen_session"}),
    ("HMGET", {keys.SESSION: "seen_session", keys.WORKER: "any_worker"}),
    ("HGETALL", {keys.DELIVERY: "own_session", keys.WANTS: "workspace"}),
    ("SMEMBERS", {keys.WORKERS: "nothing", keys.RQ_QUEUES: "nothing"}),
    ("GET SET", {keys.REVIEW: "own_session", keys.RESUMABLE: "task"}),
    ("GETEX", {keys.HOLDER: "anything"}),
    ("LMPOP BLMPOP RPUSH PEXPIRE", {keys.WAKE_UPS: "token"}),
    ("PEXPIRE", {keys.RESERVATION: "token"}),
    ("HSET PEXPIRE UNLINK", {keys.PACK: "workspace", keys.TASK_PACKS: "workspace"}),
    ("SET DEL", {keys.SUPPLIER: "workspace"}),
]

# For added machines alone. Where a key is above too, this kind counts.
_WORKERS = [
    ("SMEMBERS", {keys.ASSIGNED: "worker"}),
    ("HSET PEXPIRE UNLINK", {keys.PATCH: "task"}),
    ("HVALS", {keys.TASK_PACKS: "task", keys.WORKER_PACKS: "worker"}),
    ("HGET", {keys.PACK: "pack"}),
    ("SET PEXPIRE", {keys.OFFER: "worker"}),
    ("HSET PEXPIRE UNLINK", {keys.PACK: "nothing"}),
    ("SET", {keys.RESUMABLE: "child"}),
    ("HGETALL", {keys.OWNERS: "machine"}),
    ("HSET EXPIRE", {keys.RQ_WORKER: "rq_worker"}),
]


def _by_command(rows: list[tuple[str, dict[str, str]]]) -> Commands:
    table: Commands = {}
    for names, kinds in rows:
        for name in names.split():
            table.setdefault(name, {}).update({key.encode(): kind for key, kind in kinds.items()})
    return table


FOR_TASKS, FOR_WORKERS = _by_command(_TASKS), _by_command([*_TASKS, *_WORKERS])
