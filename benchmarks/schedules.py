"""How long after its time a scheduled command starts, with three workers."""

import statistics
import time

import pitasks
from benchmarks.harness import print_table, scratch_server
from tests.parts import Worker

SCHEDULES = 100
PERIOD = 10
TICKS = 2


def lateness(session, spread):
    """In milliseconds, for each occurrence. The schedules fall due over `spread` seconds."""
    due = {}
    for number in range(SCHEDULES):
        added = session.schedules.add("date +%s.%N", every=PERIOD, name=f"{spread} {number}", on="default")
        due[added.name] = added.next_at
        time.sleep(spread / SCHEDULES)
    late = []
    for message in session.messages(timeout=2 * PERIOD):
        result = session.task(message.task_id).result()
        message.ack()
        assert result.ok, result
        late.append(float(result.output) * 1000 - due[result.name])
        due[result.name] += PERIOD * 1000
        if len(late) == SCHEDULES * TICKS:
            break
    assert len(late) == SCHEDULES * TICKS, "an occurrence was missed"
    assert min(late) >= 0, "an occurrence came early, or twice"
    return late


def main():
    rows = []
    with scratch_server() as server, Worker(server.url), Worker(server.url), Worker(server.url):
        for spread, label in ((5, "spread over 5 s"), (0, "all at once")):
            with pitasks.Session() as session:
                late = lateness(session, spread)
            rows.append((label, len(late), statistics.median(late), max(late)))
    print_table((f"{SCHEDULES} schedules", "occurrences", "median lateness, ms", "worst, ms"), rows)


if __name__ == "__main__":
    main()
