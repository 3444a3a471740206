"""A request to Redis, with the type of its reply. `Broker` and `Link` send them.

| type | as an argument, in Lua | as a reply |
|---|---|---|
| `str`, `bytes`, `int`, `float`, `bool` | the same | the same; nil is 0 or False |
| `X | None` | nil for None, and for empty text | None for nil |
| a `Row` or a named tuple | a table with its fields | an array |
| any other struct | JSON text | JSON text |
| `Packed[X]` | msgpack, which Lua can't read | |
| a collection | an array, as the last argument | an array, flat for a dict |
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cache, cached_property, partial
from itertools import compress, islice
from types import FunctionType, NoneType
from typing import TYPE_CHECKING, Annotated, Any, Generic, Literal, ParamSpec, TypeVar, cast, get_args, get_origin

import msgspec

from pitasks.broker.scripts import Argument, Command, Script
from pitasks.broker.scripts import read_all_scripts as read_all_scripts

if TYPE_CHECKING:
    from typing_extensions import TypeForm

T = TypeVar("T", covariant=True)
A = TypeVar("A")
B = TypeVar("B")
P = ParamSpec("P")
Packed = Annotated[A, "msgpack"]
Callers = Literal["workers", "tasks"]


# By name, from the modules that have been imported.
DECLARED: dict[str, "Declared"] = {}


class Row(msgspec.Struct):
    """Values that travel side by side, in this order."""


class Request(Generic[T]):
    """Any number of commands, which go in one round trip."""

    __slots__ = ("commands", "read")

    def __init__(self, commands: Sequence[Command], read: Callable[[Sequence[object]], T]) -> None:
        self.commands, self.read = commands, read

    def then(self, change: Callable[[T], A]) -> "Request[A]":
        return Request(self.commands, lambda replies: change(self.read(replies)))


def command(reply: "TypeForm[A]", *words: Argument) -> Request[A]:
    return Request((words,), _only(cast(type, reply)))


def commands(replies: "TypeForm[A]", *several: Command) -> Request[A]:
    """`replies` is a tuple's type, or a `Row`."""
    return Request(several, _reader(cast(type, replies)))


def each(requests: Iterable[Request[A]]) -> Request[list[A]]:
    parts = list(requests)

    def read(replies: Sequence[object]) -> list[A]:
        unread = iter(replies)
        return [part.read(list(islice(unread, len(part.commands)))) for part in parts]

    return Request([one for part in parts for one in part.commands], read)


def pair(first: Request[A], second: Request[B]) -> Request[tuple[A, B]]:
    count = len(first.commands)
    both = [*first.commands, *second.commands]
    return Request(both, lambda replies: (first.read(replies[:count]), second.read(replies[count:])))


def existing(prefix: str, names: Collection[str]) -> Request[set[str]]:
    """The names for which there is a key with this prefix."""
    return each(command(bool, "EXISTS", prefix + name) for name in names).then(lambda has: set(compress(names, has)))


def scan(run: Callable[[Request[Any]], Any], *words: Argument, match: str) -> Iterator[list[bytes]]:
    """The pages of a SCAN or a ZSCAN."""
    cursor = None
    while cursor != 0:
        cursor, page = run(command(tuple[int, list[bytes]], *words, cursor or 0, "MATCH", match, "COUNT", 5000))
        yield page


def batches(items: Sequence[A], size: int = 200) -> Iterator[Sequence[A]]:
    """Keeps each script short, so that one caller can't stall the others."""
    return (items[start : start + size] for start in range(0, len(items), size))


def script(declaration: Callable[P, A]) -> Callable[P, Request[A]]:
    """Declares the Lua script of the same name. Its arguments are keywords, and have the same names in Lua."""
    return cast(Callable[P, Request[A]], Declared(cast(FunctionType, declaration)))


def open_to(callers: Callers, /, **kinds: str | dict[str, str]) -> Callable[[A], A]:
    """Goes above `@script`, and lets it through a door, which refuses any other. See door/grant.py for the `kinds`.

    `workers` opens it to an added machine. `tasks` opens it to confined tasks too. Each keyword is an argument that
    names something, such as a task, with the kind of thing; for a row, a dict has its fields' kinds.
    """

    def note(declared: A) -> A:
        assert isinstance(declared, Declared)
        declared.callers, declared.kinds = callers, kinds
        return declared

    return note


class Declared:
    def __init__(self, declaration: FunctionType) -> None:
        self.callers: Callers | None = None
        self.kinds: dict[str, str | dict[str, str]] = {}
        self._defaults = declaration.__kwdefaults__
        *self._arguments, (_, self._reply) = declaration.__annotations__.items()
        self.script = Script(declaration.__name__.lstrip("_"), self._in_lua)
        DECLARED[self.script.name] = self

    def by_name(self, words: Sequence[bytes]) -> dict[str, list[bytes]]:
        """Takes apart the arguments of a call, as they were sent."""
        named, at = {}, 0
        for name, kind in self._arguments:
            is_rest = get_origin(cast(type, kind)) is Sequence
            width = max(0, len(words) - at) if is_rest else len(_fields(kind) or [name])
            named[name], at = list(words[at : at + width]), at + width
        if at != len(words):
            raise ValueError(f"{self.script.name} takes {at} arguments")
        return named

    @cached_property
    def columns(self) -> dict[str, dict[str, Any]]:
        """For each argument, the type of each word that a value of it takes: by field for a row, else under ""."""
        items = {name: _item_of(kind) for name, kind in self._arguments}
        return {name: _fields(kind) or {"": kind} for name, kind in items.items()}

    def check_types(self, arguments: dict[str, list[bytes]]) -> None:
        """Raises ValueError for words that our own code would not have sent, which a script might store."""
        for name, columns in self.columns.items():
            if len(arguments[name]) % len(columns):
                raise ValueError(f"{name} has part of a row")
            for at, kind in enumerate(columns.values()):
                if check := _checker(kind):
                    for word in arguments[name][at :: len(columns)]:
                        check(word)

    def __call__(self, **given: object) -> Request[object]:
        return Request((self._words(**given),), self._read)

    @cached_property
    def _words(self) -> Callable[..., Command]:
        """Compiled, as a dataclass's methods are: going through the types at each call costs a tenth of a launch."""
        names = "".join(f"{name}, " for name, _ in self._arguments)
        words = "".join(f"{_to_words(kind, name)}, " for name, kind in self._arguments)
        known = {"_script": self.script, "_json": msgspec.json.encode, "_pack": msgspec.msgpack.encode}
        function = eval(f"lambda {'*, ' * bool(names)}{names}: (_script, {words})", known)
        function.__kwdefaults__ = self._defaults
        return cast(Callable[..., Command], function)

    @cached_property
    def _read(self) -> Callable[[Sequence[object]], object]:
        return _only(self._reply)

    def _in_lua(self) -> str:
        lines, at = [], 1
        for name, kind in self._arguments:
            if get_origin(cast(type, kind)) is Sequence:
                item, width = _from_lua_arguments(get_args(kind)[0], "at + ", 0)
                lines += [f"local {name} = {{}}", f"for at = {at}, #ARGV, {width} do {name}[#{name} + 1] = {item} end"]
            else:
                value, width = _from_lua_arguments(kind, "", at)
                lines.append(f"local {name} = {value}")
            at += width
        return "\n".join([*lines, ""])


# Types are taken apart at run time from here on, which no annotation can describe.
def _fields(kind: Any) -> dict[str, Any] | None:
    is_row = isinstance(kind, type) and issubclass(kind, Row | tuple)
    return kind.__annotations__ if is_row else None


def _item_of(kind: Any) -> Any:
    """The `X` of `Sequence[X]`, and any other type as it is."""
    return get_args(kind)[0] if get_origin(kind) is Sequence else kind


def _unless_none(kind: Any) -> Any:
    """The `X` of `X | None`, and None for any other type."""
    return get_args(kind)[0] if get_args(kind)[1:] == (NoneType,) else None


def _from_lua_arguments(kind: Any, base: str, at: int) -> tuple[str, int]:
    """The expression for a value that starts at ARGV[base + at], and how many arguments it takes."""
    word = f"ARGV[{base}{at}]"
    if fields := _fields(kind):
        parts = [
            f"{name} = {_from_lua_arguments(its, base, at + n)[0]}" for n, (name, its) in enumerate(fields.items())
        ]
        return "{" + ", ".join(parts) + "}", len(parts)
    if (_unless_none(kind) or kind) in (int, float):
        return f"tonumber({word})", 1
    return f"{word} == '1'" if kind is bool else f"{word} ~= '' and {word} or nil" if _unless_none(kind) else word, 1


def _to_words(kind: Any, value: str) -> str:
    """The Python expressions for the arguments that carry a value."""
    if get_origin(kind) is Sequence:
        return f"*[word for item in {value} for word in ({_to_words(get_args(kind)[0], 'item')},)]"
    if fields := _fields(kind):
        return ", ".join(_to_words(its, f"{value}.{name}") for name, its in fields.items())
    if inner := _unless_none(kind):
        return f"'' if {value} is None else {_to_words(inner, value)}"
    if get_origin(kind) is Annotated:
        return f"_pack({value})"
    if isinstance(kind, type) and issubclass(kind, msgspec.Struct):
        return f"_json({value})"
    return f"int({value})" if kind is bool else f"bytes({value})" if kind is msgspec.Raw else value


@cache
def _checker(kind: Any) -> Callable[[bytes], object] | None:
    if inner := _unless_none(kind):
        check = _checker(inner)
        return check and (lambda word: word and check(word))
    if get_origin(kind) is Literal:
        return lambda word: msgspec.convert(word.decode(), kind)
    if kind in (int, float):  # Beyond this, cjson would round a whole number.
        return msgspec.json.Decoder(Annotated[kind, msgspec.Meta(gt=-(10**14), lt=10**14)]).decode
    if isinstance(kind, type) and issubclass(kind, msgspec.Struct):
        return msgspec.json.Decoder(kind).decode
    return bytes.decode if kind is str else None


@cache
def _only(kind: Any) -> Callable[[Sequence[object]], Any]:
    read = _reader(kind)
    return lambda replies: read(replies[0])


@cache
def _reader(kind: Any) -> Callable[[Any], Any]:
    origin, parts = get_origin(kind), get_args(kind)
    if inner := _unless_none(kind):
        read = _reader(inner)
        return lambda reply: None if reply is None else read(reply)
    if origin in (list, set):
        read = _reader(parts[0])
        return lambda reply: origin(map(read, reply or ()))
    if origin is dict:
        key, value = map(_reader, parts)
        return lambda flat: dict(zip(map(key, flat[::2]), map(value, flat[1::2]), strict=True))
    if origin is tuple or _fields(kind):
        readers = list(map(_reader, parts or kind.__annotations__.values()))
        make = (lambda *values: values) if origin else kind
        return lambda reply: make(*[read(one) for read, one in zip(readers, reply, strict=True)])
    if isinstance(kind, type) and issubclass(kind, msgspec.Struct):
        return msgspec.json.Decoder(kind).decode
    if kind is str or origin is Literal:
        return partial(bytes.decode, errors="replace")
    return (lambda reply: kind(reply or 0)) if kind in (int, float, bool) else lambda reply: reply


PING = command(object, "PING")
