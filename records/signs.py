"""How likely a line of a log is to explain a failure, by signs that tools of every kind share."""

import re

# Any line with a sign holds one of these, in lower case. They are quick to search for, and the patterns are not.
STEMS = (
    *("error", "error:", "err!", "fail", "failed", "fatal", "exception", "traceback", "panic", "assert", "not ok"),
    *("cannot", "can't", "could not", "couldn't", "unable to", "undefined", "not found", "no such", "denied"),
    *("refused", "timed out", "expected", "abort", "fault", "killed", "invalid", "conflict", "missing", "critical"),
    *("caused by", "no space", "out of memory", "died", "✗", "✖", "✕", "●", "\ne  ", "\ne: "),
)
_WORD, _END = r"(?<![\w./=-])", r"(?![\w/=-]|\.\w)"
_SIGNS = tuple(
    (weight, re.compile(pattern))
    for weight, pattern in (
        # A diagnostic's label, or an exception with its message.
        (10, rf"(?i){_WORD}(?:error|fatal|panic|critical)(?: ?\[\w+\]| [a-z]*\d+)?:"),
        (10, r"\w(?:Error|Exception)\b[^:]{0,30}: "),
        (10, r"(?i)undefined (?:reference|symbol)|segmentation fault|panicked at|assertion.{0,80}failed|caused by:"),
        (9, rf"^E(?:  |: )|{_WORD}(?:ERROR|FATAL|CRITICAL|ERR!){_END}|(?i:out of memory|no space left)"),
        # The verdict on one test or step.
        (8, rf"{_WORD}(?:FAIL|FAILED|FAILURE|Traceback|Killed|Aborted){_END}|^\s*(?:not ok\b|[✗✖✕●] )"),
        (6, rf"(?i){_WORD}(?:error|failed|failure|failing|fatal|exception|died|aborted){_END}"),
        (5, r"(?i)\b(?:cannot|can't|could not|couldn't|unable to|not found|no such|denied|refused|timed out)\b"),
        (3, rf"(?i){_WORD}(?:errors|failures|(?:un)?expected|invalid|conflicts?|missing|undefined|assert){_END}"),
    )
)
_HARMLESS = re.compile(
    r"^\s*(?:ok|✓|✔|PASS|# Subtest:|=== RUN)[ :]|\b(?:PASSED|SKIPPED|XFAIL)\b|\.\.\. (?:ok|ignored|skipped)"
    r"|(?i:\b(?:warn|warning|note|info|debug|trace|verbose|silly)\b[:\] ]|\(ignored\)|\bretrying\b)"
)
_NONE_COUNTED = re.compile(r"(?i)\b(?:0|no) (?:errors?|fail\w*)|\b(?:errors?|fail\w*)[:=]? *0\b")
_DETAILS = re.compile(r"""\S*[\d/_]\S*|'[^']*'|"[^"]*"|\u2018[^\u2019]*\u2019|`[^`]*`""")


def weight(line: str) -> float:
    """From 0 to 10. A line that calls itself a warning or a pass counts for little, whatever it mentions."""
    line = _NONE_COUNTED.sub("", line)
    for value, pattern in _SIGNS:
        if sign := pattern.search(line):
            harmless = _HARMLESS.search(line)
            return value / 4 if harmless and (value < 9 or harmless.start() < sign.start()) else value
    return 0


def shape(line: str) -> str:
    """The same for lines that differ only in names, paths and numbers."""
    return _DETAILS.sub("*", line.strip())
