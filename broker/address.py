"""Where Redis is, and how to open a socket to it."""

import socket
import struct
from typing import TYPE_CHECKING
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from pitasks.broker.errors import BadInput

if TYPE_CHECKING:
    from ssl import SSLContext

    from redis import Redis

CONNECT_SECONDS = 2.0
REPLY_SECONDS = 4.0
_FORMS = "use redis://[user:password@]host[:port][/db], rediss://… or unix:///path, and percent-encode the password"
_TLS_FILES = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")


class Address:
    """A parsed URL. Query options that would change how replies look are ignored.

    Its `str` has no login at all, since people also write a password where the user's name goes.
    """

    def __init__(self, url: str) -> None:
        self.url = url
        try:
            parts = urlsplit(url)
            self.options = dict(parse_qsl(parts.query, keep_blank_values=True))
            self.path = unquote(parts.path) if parts.scheme == "unix" else None
            self.host, self.port = parts.hostname or "", parts.port or 6379
            self.db = int(self.options.get("db") or ("" if self.path else parts.path.strip("/")) or 0)
        except ValueError:
            raise BadInput(f"bad broker URL: its port or database is not a number; {_FORMS}") from None
        if parts.scheme not in ("redis", "rediss", "unix") or not (self.path if parts.scheme == "unix" else self.host):
            raise BadInput(f"bad broker URL: it lacks a known scheme, or a host; {_FORMS}")
        # What was read as the host would be the start of a password.
        if parts.fragment or "@" in "".join(self.options):
            raise BadInput(f"bad broker URL: it holds a stray '#' or '?'; {_FORMS}")
        if self.host and not all(0 < len(label) < 64 for label in self.host.removesuffix(".").split(".")):
            raise BadInput(f"bad broker URL: its host is not a valid name; {_FORMS}")
        self.uses_tls = parts.scheme == "rediss"
        self.username = unquote(parts.username or "") or self.options.get("username")
        self.password = unquote(parts.password or "") or self.options.get("password")
        query = urlencode(
            {name: self.options[name] for name in ("db", *_TLS_FILES) if self.options.get(name)}, safe="/"
        )
        place = parts.netloc.rpartition("@")[2] + parts.path
        self._public = f"{parts.scheme}://{place}{'?' if query else ''}{query}"

    def __str__(self) -> str:
        return self._public

    __repr__ = __str__

    def connect(self) -> socket.socket:
        """A plain socket, before any TLS handshake."""
        if self.path is None:
            sock = socket.create_connection((self.host, self.port), CONNECT_SECONDS)
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            # Closing drops what is unsent. Otherwise a launch that we had given up on would arrive after a partition.
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            return sock
        sock = socket.socket(socket.AF_UNIX)
        try:
            sock.settimeout(CONNECT_SECONDS)
            sock.connect(self.path)
        except OSError:
            sock.close()
            raise
        return sock

    def tls(self) -> "SSLContext | None":
        if not self.uses_tls:
            return None
        import ssl

        authority, certificate, key = (self.options.get(name) or None for name in _TLS_FILES)
        try:
            context = ssl.create_default_context(cafile=authority)
            if certificate:
                context.load_cert_chain(certificate, key)
        except OSError as error:
            raise BadInput(f"can't load the TLS files of {self}: {error}; check {', '.join(_TLS_FILES)}") from None
        return context

    def greeting(self) -> list[tuple[str | int, ...]]:
        """The commands that a new connection starts with."""
        commands: list[tuple[str | int, ...]] = []
        if self.password or self.username:
            commands.append(("AUTH", self.username or "default", self.password or ""))
        if self.db:
            commands.append(("SELECT", self.db))
        return commands

    def redis(self) -> "Redis":
        """A redis-py client, as RQ needs. It never retries: a lost reply would apply a write twice."""
        from redis import Redis
        from redis.backoff import NoBackoff
        from redis.retry import Retry

        authority, certificate, key = (self.options.get(name) or None for name in _TLS_FILES)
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
