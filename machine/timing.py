"""When a schedule is due. Times are epoch milliseconds."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import msgspec

from pitasks.broker.errors import BadInput

SHORTEST_INTERVAL = 10
LONGEST_INTERVAL = 10 * 366 * 24 * 3600
_ALIASES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_CLOCK = re.compile(r"(\d{1,2})(?::(\d\d)(?::00)?)?\s*(am|pm)?", re.ASCII | re.IGNORECASE)
# croniter draws these at random or from a hash, so two workers would disagree on the next occurrence.
_UNSTEADY = re.compile(r"\b[rh]\b", re.IGNORECASE)
_DAY = timedelta(days=1)


class Interval(msgspec.Struct, frozen=True, tag="interval"):
    milliseconds: int

    def next(self, after: int, since: int) -> int:
        """The first occurrence later than `after`. They are counted from `since`, so that lateness never adds up."""
        return since + (max(after - since, 0) // self.milliseconds + 1) * self.milliseconds

    def __str__(self) -> str:
        hours, rest = divmod(self.milliseconds, 3_600_000)
        minutes, rest = divmod(rest, 60_000)
        return "every " + "".join(f"{n:g}{unit}" for n, unit in ((hours, "h"), (minutes, "m"), (rest / 1000, "s")) if n)


class Calendar(msgspec.Struct, frozen=True, tag="calendar"):
    expression: str
    zone: str

    def next(self, after: int, since: int = 0) -> int:
        """The first occurrence later than `after`.

        croniter walks the wall clock and `_moments` places each reading, so the rule for clock changes is ours alone.
        """
        from croniter import croniter

        zone = ZoneInfo(self.zone)
        start = datetime.fromtimestamp(after // 1000, UTC)
        clock = croniter(self.expression, (start + min(_offsets_near(start, zone))).replace(tzinfo=None))
        best: datetime | None = None
        while True:
            reading: datetime = clock.get_next(datetime)
            # Round a clock change a later reading can be an earlier moment, so read on until none can be.
            if best and reading.replace(tzinfo=UTC) - max(_offsets_near(best, zone)) >= best:
                return int(best.timestamp()) * 1000
            for moment in self._moments(reading, zone):
                if moment > start and (best is None or moment < best):
                    best = moment

    def _moments(self, reading: datetime, zone: ZoneInfo) -> Iterator[datetime]:
        first, second = (reading.replace(tzinfo=zone, fold=fold).astimezone(UTC) for fold in (0, 1))
        every_hour = self.expression.split()[1] in ("*", "*/1", "0-23")
        yield first  # for a reading that the clock skips, this is as far past the gap as the reading is into it
        if every_hour and second > first:
            yield second

    def __str__(self) -> str:
        if daily := re.fullmatch(r"(\d+) (\d+) \* \* \*", self.expression):
            return f"daily at {int(daily[2]):02}:{int(daily[1]):02} {self.zone}"
        return f"{self.expression} {self.zone}"


Timing = Interval | Calendar


def every(seconds: float) -> Interval:
    if not SHORTEST_INTERVAL <= seconds <= LONGEST_INTERVAL:
        raise BadInput(f"a schedule's interval must be from {SHORTEST_INTERVAL} s to 10 years, not {seconds:g} s")
    return Interval(round(seconds * 1000))


def daily(time: str, zone: str | None = None) -> Calendar:
    found = _CLOCK.fullmatch(time.strip())
    if found and (found[2] or found[3]):
        hour, minute, half = int(found[1]), int(found[2] or 0), (found[3] or "").lower()
        if minute < 60 and (1 <= hour <= 12 if half else hour < 24):
            hour = hour % 12 + 12 * (half == "pm") if half else hour
            return Calendar(f"{minute} {hour} * * *", _zone(zone))
    raise BadInput(f"{time!r} is not a time of day: write it like 09:30, 21:30 or 9:30pm")


def cron(expression: str, zone: str | None = None) -> Calendar:
    from croniter import CroniterBadDateError, croniter

    fields = _ALIASES.get(expression.strip().lower(), expression).split()
    timing = Calendar(" ".join(fields), _zone(zone))
    if len(fields) != 5 or _UNSTEADY.search(expression) or not croniter.is_valid(timing.expression):
        raise BadInput(
            f"{expression!r} is not a cron expression: give minute, hour, day, month and weekday, like '30 9 * * 1-5'"
        )
    try:
        timing.next(int(datetime.now(UTC).timestamp() * 1000))
    except CroniterBadDateError:
        raise BadInput(f"the cron expression {expression!r} names a day that never comes") from None
    return timing


def _zone(name: str | None) -> str:
    if name is None:
        return _local_zone()
    try:
        return ZoneInfo(name.strip()).key
    except (LookupError, ValueError, OSError):
        raise BadInput(f"{name!r} is not a time zone: name one like Europe/Berlin or UTC") from None


def _local_zone() -> str:
    import tzlocal

    try:
        tzlocal.reload_localzone()
        if name := tzlocal.get_localzone().key:
            return ZoneInfo(name).key
    except (LookupError, ValueError):
        pass
    raise BadInput("this machine's time zone has no name that workers would know: give one, like Europe/Berlin")


def _offsets_near(moment: datetime, zone: ZoneInfo) -> list[timedelta]:
    return [(moment + shift).astimezone(zone).utcoffset() or timedelta() for shift in (-_DAY, _DAY)]
