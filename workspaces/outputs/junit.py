"""Counts the tests in JUnit reports, the XML that most test runners can write."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from xml.parsers import expat

from pitasks.records import limits
from pitasks.records.results import TestCounts
from pitasks.records.text import one_line

_MOST_NAMED = 20
_MOST_BYTES = 256 * limits.MIB


def may_be(name: str) -> bool:
    return name.lower().endswith(".xml")


def count(files: Iterable[Path]) -> TestCounts | None:
    """Of those that are whole reports. A report's own totals are often missing or doubled, so its cases count."""
    total = None
    for path in files:
        with suppress(expat.ExpatError, LookupError, ValueError, OSError):
            if may_be(path.name) and path.stat().st_size <= _MOST_BYTES:
                found, total = _Report(path).counts, total or TestCounts()
                total.passed += found.passed
                total.failed += found.failed
                total.skipped += found.skipped
                total.failures = (total.failures + found.failures)[:_MOST_NAMED]
    return total


class _Report:
    """Raises ValueError at the first element of any other XML."""

    def __init__(self, path: Path) -> None:
        self.counts, self._name, self._has_begun = TestCounts(), "", False
        self._inside: set[str] = set()
        parser = expat.ParserCreate()
        parser.StartElementHandler, parser.EndElementHandler = self._start, self._end
        with path.open("rb") as file:
            parser.ParseFile(file)

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        if not (self._has_begun or tag in ("testsuites", "testsuite")):
            raise ValueError("it is no JUnit report")
        self._has_begun = True
        if tag == "testcase":
            group, name = attributes.get("classname", ""), attributes.get("name", "")
            self._name, self._inside = name if group in ("", name) else f"{group}.{name}", set()
        self._inside.add(tag)

    def _end(self, tag: str) -> None:
        if tag != "testcase":
            return
        if self._inside & {"failure", "error"}:
            self.counts.failed += 1
            if len(self.counts.failures) < _MOST_NAMED:
                self.counts.failures.append(one_line(self._name, 150))
        elif "skipped" in self._inside:
            self.counts.skipped += 1
        else:
            self.counts.passed += 1
