"""Where Redis is, and how to open a socket to it."""

import socket
import struct
from collections.abc import Iterator
from typing import TYPE_CHECKING
from urllib.parse import SplitResult, parse_qsl, unquote, urlencode, urlsplit

from pitasks.records.errors import BadInput

if TYPE_CHECKING:
    from ssl import SSLContext

    from redis import Redis

CONNECT_SECONDS = 2.0
REPLY_SECONDS = 4.0
_FORMS = "use redis://[user:password@]host[:port][/db], rediss://… or unix:///path, and percent-encode the password"
_WITH_A_PATH = ("unix", "door", "link")
_TLS_FILES = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")
_OPTIONS = ("db", "username", "password", *_TLS_FILES)


class Address:
    """A parsed URL. A part or an option that would have no effect is refused.

    Its `str` has no login at all, since people also write a password where the user's name goes.
    """

    def __init__(self, url: str) -> None:
        self.url = url
        try:
            parts = urlsplit(url)
            options = parse_qsl(parts.query, keep_blank_values=True)
            self.options = dict(options)
            # A confined task reaches its door over named pipes, and an added machine over a socket that ssh carries.
            self.is_door, self.is_link = parts.scheme == "door", parts.scheme == "link"
            self.path = unquote(parts.path) if parts.scheme in _WITH_A_PATH else None
            self.host, self.port = parts.hostname or "", parts.port or 6379
            self.db = int(self.options.get("db") or ("" if self.path else parts.path.strip("/")) or 0)
        except ValueError:
            raise BadInput(f"bad broker URL: its port or database is not a number; {_FORMS}") from None
        if not (self.path or (self.host and parts.scheme in ("redis", "rediss"))):
            raise BadInput(f"bad broker URL: it lacks a known scheme, or a host; {_FORMS}")
        # What was read as the host would be the start of a password.
        if parts.fragment or "@" in "".join(self.options):
            raise BadInput(f"bad broker URL: it holds a stray '#' or '?'; {_FORMS}")
        if self.host and not all(0 < len(label) < 64 for label in self.host.removesuffix(".").split(".")):
            raise BadInput(f"bad broker URL: its host is not a valid name; {_FORMS}")
        for fault in (*_unused_options(parts, options), *_unused_parts(parts, self.db)):
            raise BadInput(f"bad broker URL: {fault}")
        self.uses_tls = parts.scheme == "rediss"
        self.username = unquote(parts.username or "") or self.options.get("username")
        self.password = unquote(parts.password or "") or self.options.get("password")
        query = urlencode({name: self.options[name] for name in ("db", *_TLS_FILES) if name in self.options}, safe="/")
        place = parts.netloc.rpartition("@")[2] + parts.path
        self._public = f"{parts.scheme}://{place}{'?' if query else ''}{query}"

    def __str__(self) -> str:
        return self._public

    __repr__ = __str__

    @property
    def is_limited(self) -> bool:
        """Whether a grant stands between, so that the broker's upkeep is for others to do."""
        return self.is_door or self.is_link

    def connect(self, timeout: float = CONNECT_SECONDS) -> socket.socket:
        """A plain socket, before any TLS handshake."""
        if self.path is None:
            sock = socket.create_connection((self.host, self.port), timeout)
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            # Closing drops what is unsent. Otherwise a launch that we had given up on would arrive after a partition.
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            return sock
        sock = socket.socket(socket.AF_UNIX)
        try:
            sock.settimeout(timeout)
            sock.connect(self.path)
        except OSError:
            sock.close()
            raise
        return sock

    def tls(self) -> "SSLContext | None":
        if not self.uses_tls:
            return None
        import ssl

        authority, certificate, key = map(self.options.get, _TLS_FILES)
        try:
            context = ssl.create_default_context(cafile=authority)
            if certificate:
                context.load_cert_chain(certificate, key)
        except OSError as error:
            raise BadInput(f"can't load the TLS files of {self}: {error}; check {', '.join(_TLS_FILES)}") from None
        return context

    def greeting(self) -> list[tuple[str | int, ...]]:
        """The commands that a new connection starts with."""
        login = ("AUTH", self.username or "default", self.password or "")
        return [*[login] * bool(self.password or self.username), *[("SELECT", self.db)] * bool(self.db)]

    def redis(self) -> "Redis":
        """A redis-py client, as RQ needs. It never retries: a lost reply would apply a write twice."""
        from redis import Redis
        from redis.backoff import NoBackoff
        from redis.retry import Retry

        authority, certificate, key = map(self.options.get, _TLS_FILES)
        return Redis(
            host=self.host,
            port=self.port,
            unix_socket_path=self.path,
            db=self.db,
            username=self.username,
            password=self.password,
            ssl=self.uses_tls,
            ssl_ca_certs=authority,
            ssl_certfile=certificate,
            ssl_keyfile=key,
            protocol=2,
            driver_info=None,
            retry=Retry(NoBackoff(), 0),
            socket_connect_timeout=CONNECT_SECONDS,
            socket_timeout=REPLY_SECONDS,
        )


def _unused_options(parts: SplitResult, options: list[tuple[str, str]]) -> Iterator[str]:
    names = [name for name, _ in options]
    # With a stray '?' or '&' in a password, the rest of it reads as an option.
    can_be_quoted = "password" not in names and "@" not in parts.query
    for name, value in options:
        if parts.scheme != "rediss" and name.lower().startswith(("ssl", "tls")):
            yield f"it has a TLS option, but {parts.scheme}:// is never encrypted; for TLS, use rediss://host instead"
        elif name not in _OPTIONS:
            which = f"the option {name[:40]!r}" if can_be_quoted and value else "one of its options"
            yield f"{which} is not supported; remove it (the options are {', '.join(_OPTIONS)})"
        elif not value:
            yield f"its option {name} is empty; give it a value, or remove it"
        elif names.count(name) > 1 or (name in ("username", "password") and getattr(parts, name)):
            yield f"it gives {name} twice; keep one"
        elif name == "ssl_keyfile" and "ssl_certfile" not in names:
            yield "its ssl_keyfile has no certificate; add ssl_certfile"


def _unused_parts(parts: SplitResult, db: int) -> Iterator[str]:
    if parts.scheme in _WITH_A_PATH:
        if parts.netloc.rpartition("@")[2]:
            yield "a unix socket has no host or port; write unix:///path, with three slashes"
    elif parts.port == 0:
        yield "its port is 0; give the one that Redis listens on"
    elif parts.path.strip("/") not in ("", str(db)):
        yield "its path and its db option differ, or the path is no plain number; give the database once, as /0"
    if db < 0:
        yield "its database is negative; give 0 or more"
