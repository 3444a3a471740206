"""An item stays text wherever `{}` stands. Real shells are the judges."""

import os
import shutil
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pitasks.records.errors import BadInput
from pitasks.records.items import spelt, unspelt
from pitasks.records.placeholders import filled
from pitasks.tasks.launch import words_of
from pitasks.tasks.mapping import mapped

HOSTILE = rb"""a b||it's|say "hi"|$HOME|back\|\'|*|~|=ls|2|a,b|{}|#|!x|$(touch mark)|`touch mark`""".split(b"|")
HOSTILE += [b"'; touch mark; '", b'"; touch mark; "', b"\ntouch mark\n.", b"\xff\xc3\xa9"]
# Each prints <, the item and >.
TAKES_ANY = [
    "printf '<%s>' {}",
    "printf %s \\<{}\\>",
    "printf %s '<{}>'",
    'printf %s "<{}>"',
    'none=; printf %s "<$none{}>"',
    "none=; printf %s \\<$none{}\\>",
    'x={}; printf "<%s>" "$x"',
    'printf %s "$(printf %s "<{}>")"',
    "printf %s \"$(printf '<%s>' {})\" # it's {}",
    'sh -c \'x=${1#x=}; printf "<%s>" "${x%.y}"\' sh x={}.y',
    "printf '<%s>' {}>/dev/stdout",
    ': "it\'s" é \\{} {{}}; if [[ {} == {} ]]; then printf "<%s>" {}; fi',
    'for x in {}; do printf "<%s>" "$x"; done',
    "head -c 999 <<< '<{}>' | tr -d '\\n' >/dev/null; printf '<%s>' {}",
    ": <<END\nit's\nEND\nprintf '<%s>' {}",
    "sh -c 'printf %s \"<{}>\"'",
    "env -i bash -ec \"printf '<%s>' {}\"",
    'bash -c \'sh -c "printf %s \\"<{}>\\""\'',
    'sh -c \'printf "<%s>" "$1"\' sh {}',
    'SHELL=sh; "$SHELL" -c \'printf "<%s>" {}\'',
    ["printf", "%s", "<{}>"],
    ["printf", "<%s>"],
    "printf '<%s>'",
    ["sh", "-c", "printf '<%s>' {}"],
    ["env", "bash", "-o", "pipefail", "-c", "printf %s '<{}>'"],
    ["sh", "-c", 'printf "<%s>" "$0"', "{}"],
]
# Each prints 8 for the item 7.
TAKES_PLAIN = [
    "echo $(({} + 1))",
    "(( x = {} + 1 )); echo $x",
    "[[ {} -eq 7 ]] && echo 8",
    "printf '%s\\n' {0..{}} | grep -c .",
    "let x={}+1; echo $x",
    "declare -i x={}+1; echo $x",
    "a=(1); a[{}]=8; echo ${a[7]}",
    "for ((i = {}; i < 8; i++)); do echo 8; done",
    "echo `expr {} + 1`",
    "expr ${unset:-{}} + 1",
    "expr $'{}' + 1",
    "eval 'expr {} + 1'",
    "xargs expr 1 + <<END\n{}\nEND",
    "xargs expr 1 + <<'END'\n{}\nEND",
    ["bash", "-c", "echo $(({} + 1))"],
]


def printed(command, items, shell="bash"):
    work = mapped(command, items)
    for item in items:
        words = filled(words_of(work.command), work.quotings, item)
        argv = [shell, "-c", *words] if isinstance(command, str) else words
        yield subprocess.run(argv, stdout=subprocess.PIPE, stdin=subprocess.DEVNULL, check=True).stdout


@pytest.mark.parametrize("command", TAKES_ANY, ids=str)
def test_any_item_comes_out_as_it_went_in(command):
    assert list(printed(command, HOSTILE)) == [b"<%s>" % item for item in HOSTILE]
    assert os.listdir() == []


@pytest.mark.skipif(not shutil.which("zsh"), reason="needs zsh")
def test_it_does_in_zsh_too():
    for command in TAKES_ANY[:7]:
        assert list(printed(command, HOSTILE, "zsh")) == [b"<%s>" % item for item in HOSTILE], command


@pytest.mark.parametrize("command", TAKES_PLAIN, ids=str)
def test_where_no_quoting_is_sure_only_plain_items_are_taken(command):
    assert list(printed(command, [b"7"])) == [b"8\n"]
    with pytest.raises(BadInput, match=r"item 2 \('a\[\$\(touch mark\)\]'\) could be run as code"):
        mapped(command, ["7", "a[$(touch mark)]"])


def test_an_item_cannot_end_a_here_document():
    with pytest.raises(BadInput, match="could be run as code"):
        mapped("cat <<END\n{}\ntouch mark\nEND", ["END"])


def test_items_are_commands_only_where_one_is_the_whole_script():
    for command in (["sh", "-c", "{}"], "bash -c '{}'", "eval {}"):
        assert list(printed(command, [b"echo 'a  b' | tr a c"])) == [b"c  b\n"]


def test_braces_can_be_kept_and_only_shards_have_a_total():
    def line(command, **how):
        work = mapped(command, None if how else ["x"], **how)
        return filled(words_of(work.command), work.quotings, b"x", work.plan.shards)[0].decode()

    assert line("find {} -exec ls {{}} + -exec ls \\{} + {total}") == "find x -exec ls {} + -exec ls \\{} + {total}"
    assert line("test {} {total} ${total}", shards=4) == "test x 4 ${total}"
    assert line("make test", shards=4) == "make test"
    assert line('wc "$PITASKS_ITEM"') == 'wc "$PITASKS_ITEM"'
    for command in ("make # all", "make;"):
        with pytest.raises(BadInput, match="no place for the item"):
            mapped(command, ["x"])


SPECIAL = st.sampled_from([b"\\x41", *(bytes([one]) for one in b"'\"\\$`(){}[] \n;&|<>#*!~=ax0\xff")])


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.sampled_from(TAKES_ANY[:7] + TAKES_ANY[15:18]), st.lists(SPECIAL, max_size=8).map(b"".join))
def test_so_does_any_mix_of_special_characters(command, item):
    assert unspelt(spelt(item)) == item
    assert list(printed(command, [item])) == [b"<%s>" % item]
