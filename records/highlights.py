"""Chooses the lines that stand for a long log: its last ones and, after a failure, those that explain it."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator
from typing import TypeAlias

from pitasks.records import limits
from pitasks.records.signs import STEMS, shape, weight
from pitasks.records.text import for_model, shorten

# Each with its number in the clean log.
Lines: TypeAlias = list[tuple[int, str]]

_BEFORE, _AFTER = 6, 12
_LAST_LINES = 80
_WIDTH = 240
# What a line's number takes, and the marker of a gap, when they are shown.
_NUMBER_BYTES, _GAP_BYTES = 10, 90
_MOST_CAUSES, _MOST_OF_A_SHAPE = 40, 3
# These bound the time. Each block of a log has its share of them.
_LINES_WEIGHED_PER_STEM, _LINES_SAMPLED = 20_000, 2_000
_MOST_SHAPES = 10_000


def highlights(texts: Iterable[str], size: int, *, has_failed: bool) -> Lines | str:
    """From the pieces of a clean log of about `size` bytes. If all of it fits in a result, returns that instead."""
    log, whole = _Log(), ""
    for block in _blocks(texts):
        whole += block[: limits.OUTPUT_BYTES + 1 - len(whole)]
        log.add(block, share=min(1, len(block) / size) if has_failed else 0)
    whole, left_out = shorten(for_model(whole), limits.OUTPUT_BYTES)
    return log.choose(limits.FAILURE_BYTES if has_failed else limits.SUCCESS_BYTES) if left_out else whole


def _blocks(texts: Iterable[str]) -> Iterator[str]:
    """Whole lines, but for the last. A very long one keeps its two ends."""
    rest = ""
    for text in texts:
        lines, newline, rest = (rest + text).rpartition("\n")
        if len(rest) > 4 * limits.OUTPUT_BYTES:
            rest = rest[: limits.OUTPUT_BYTES] + rest[-limits.OUTPUT_BYTES :]
        if newline:
            yield lines + newline
    if rest:
        yield rest


def _clipped(line: str) -> str:
    line = line.rstrip()
    return line if len(line) <= _WIDTH else f"{line[: _WIDTH * 2 // 3]} … {line[-_WIDTH // 3 :]}"


def _opening(line: str) -> str:
    return " ".join(shape(line[:80]).split()[:2])


class _Log:
    def __init__(self) -> None:
        self._count = 0
        self._last: deque[str] = deque(maxlen=_LAST_LINES)
        # The weightiest lines so far, by number, and the text around them. None is for a line that is yet to come.
        self._causes: dict[int, float] = {}
        self._around: dict[int, str | None] = {}
        self._shapes: Counter[str] = Counter()
        # How a sample of all the lines begin.
        self._openings: Counter[str] = Counter()

    def add(self, block: str, share: float) -> None:
        block, first = block.removesuffix("\n"), self._count + 1
        self._count += block.count("\n") + 1
        if share:
            lines = block.split("\n")
            self._openings.update(map(_opening, lines[:: 1 + int(len(lines) / (share * _LINES_SAMPLED + 1))]))
            for index in _suspects(block, 20 + int(share * _LINES_WEIGHED_PER_STEM)):
                self._weigh(first + index, _clipped(lines[index]))
            self._keep_context([*self._last, *lines], first - len(self._last))
        self._last.extend(map(_clipped, block.rsplit("\n", _LAST_LINES)[-_LAST_LINES:]))

    def _weigh(self, number: int, line: str) -> None:
        if value := weight(line):
            if len(self._shapes) >= _MOST_SHAPES:
                self._shapes = Counter(dict(self._shapes.most_common(_MOST_SHAPES // 2)))
            self._shapes[its_shape := shape(line)] += 1
            if (seen := self._shapes[its_shape]) <= _MOST_OF_A_SHAPE:
                self._causes[number] = value * 0.8 ** (seen - 1)

    def _keep_context(self, lines: list[str], first: int) -> None:
        best = sorted(self._causes, key=lambda number: (-self._causes[number], number))[:_MOST_CAUSES]
        self._causes = {number: self._causes[number] for number in best}
        wanted = {near for number in best for near in range(max(1, number - _BEFORE), number + _AFTER + 1)}
        self._around = {
            number: _clipped(lines[number - first]) if first <= number <= self._count else self._around.get(number)
            for number in wanted
        }

    def choose(self, room: int) -> Lines:
        texts = {number: text for number, text in self._around.items() if text is not None}
        texts |= enumerate(self._last, self._count - len(self._last) + 1)
        worth = self._worth(texts)
        chosen: set[int] = set()
        for number in sorted(worth, key=lambda number: -worth[number]):
            has_neighbour = not chosen or number - 1 in chosen or number + 1 in chosen
            cost = len(texts[number].encode()) + _NUMBER_BYTES + (0 if has_neighbour else _GAP_BYTES)
            if (cost <= room and (has_neighbour or number in self._causes)) or not chosen:
                room -= cost
                chosen.add(number)
        return [(number, texts[number]) for number in sorted(chosen)]

    def _worth(self, texts: dict[int, str]) -> dict[int, float]:
        """A line's worth fades with its distance from a cause or from the end, and quickly over routine lines."""
        worth: dict[int, float] = {}
        common = self._openings.total() / 20
        # What a log says over and over is less likely to be why it failed.
        repeats = {number: min(100, self._shapes[shape(texts[number])]) for number in self._causes}
        causes = {number: value / (1 + repeats[number] / 100) for number, value in self._causes.items()}
        least = max(causes.values(), default=0) / 10

        def spread(number: int, step: int, value: float, fading: float) -> None:
            while number in texts and value > least:
                worth[number] = max(value, worth.get(number, 0))
                number += step
                line = texts.get(number, "")
                is_routine = line[:1].strip() and self._openings[_opening(line)] > common
                value *= fading * (0.5 if is_routine else 1)

        spread(self._count, -1, 20, 0.82)
        for number, value in causes.items():
            if value > 3.5 * least:
                spread(number, 1, value, 0.9)
                spread(number, -1, value, 0.75)
        return worth


def _suspects(block: str, most_per_stem: int) -> list[int]:
    """The indexes of the lines that hold a stem."""
    lowered, ends = f"\n{block.lower()}\n", set[int]()
    for stem in STEMS:
        end = 0
        for _ in range(most_per_stem):
            if (found := lowered.find(stem, end)) < 0:
                break
            ends.add(end := lowered.find("\n", found + 1))
    indexes, index, at = [], -1, 0
    for end in sorted(ends):
        indexes.append(index := index + lowered.count("\n", at, end))
        at = end
    return indexes
