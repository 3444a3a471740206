"""Sizes and times that the product promises. docs/reference/limits.md lists them for users."""

KIB = 1024
MIB = 1024 * KIB
DAY_MS = 86_400_000

COMMAND_BYTES = 100 * KIB
PROMPT_BYTES = 8 * MIB
INPUT_BYTES = 8 * MIB
PEER_MESSAGE_BYTES = 256 * KIB
PEER_HOPS = 5
MAP_ITEMS_MOST = 250_000
MAP_JOBS = 10_000
MODEL_ITEMS = 1000
MAP_BYTES = 32 * MIB
ITEM_BYTES = 32 * KIB

OUTPUT_BYTES = 8 * KIB
# What a result shows of a log that is longer than that.
FAILURE_BYTES = 3800
SUCCESS_BYTES = 800
ANSWER_BYTES = 32 * KIB
REDIS_LOG_BYTES = MIB
REDIS_LOG_PIECE = 32 * KIB
REDIS_LOG_BUDGET = 256 * MIB
# Beyond this, the input or output of `run --wait` goes by a stream. Redis's log still has all that came before.
PIPED_AFTER_BYTES = 256 * KIB
TERMINAL_SIZE = (100, 30)
DISK_LOG_BYTES = 64 * MIB
DISK_LOG_BUDGET = 2048 * MIB

# Patches and outputs. The reserve is a part of the budget that only those of one chunk may use.
REDIS_SHELF_BUDGET = 128 * MIB
REDIS_SHELF_RESERVE = 32 * MIB
SHELF_CHUNK = MIB
REDIS_OUTPUTS = 8 * MIB
OUTPUTS_BYTES = 20 * 1024 * MIB
OUTPUT_FILES = 100_000
OUTPUTS_LISTED = 100

LISTED_PER_KIND = 100
RETENTION_MS = 7 * DAY_MS
RETENTION_SECONDS = RETENTION_MS // 1000
RETRIES = 100
# Input that is kept, so that each attempt can have all of it.
RETRY_INPUT_BYTES = 64 * MIB
TREE_DEPTH = 3
TREE_LAUNCHES = 64

# The most that one script does, since Redis serves nobody else meanwhile: tasks changed, and a queue's entries
# searched or copied.
STEP_TASKS = 100
STEP_SEARCHED = 100_000
STEP_COPIED = 1000

# How long a reader that has crashed keeps what it reserved. Too short, and a busy one loses it.
RESERVATION_MS = 6000
# How long an owner may be silent before it is shown as away.
AWAY_MS = 30_000
# How long one end of a stream waits for the other, where a network may be in the way.
STREAM_PATIENCE_SECONDS = 300
