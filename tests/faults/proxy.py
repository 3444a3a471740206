"""A proxy in front of a test's own server, which can lose replies, cut connections and go silent."""

import contextlib
import itertools
import selectors
import socket
import threading

_numbers = itertools.count()


class Proxy:
    """`loses_reply(request)` is asked about each request. If it says so, Redis runs it and the reply never comes."""

    def __init__(self, server, tcp=False):
        self._target = str(server.folder / "socket")
        path = server.folder / f"proxy-{next(_numbers)}"
        self.loses_reply = lambda request: False
        self.replies_lost = 0
        self._state = "open"
        self._lock = threading.Lock()
        place, family = (("127.0.0.1", 0), socket.AF_INET) if tcp else (str(path), socket.AF_UNIX)
        self._listener = socket.create_server(place, family=family, backlog=512)
        self.url = f"redis://127.0.0.1:{self._listener.getsockname()[1]}" if tcp else f"unix://{path}"
        self._peers, self._clients, self._doomed = {}, set(), set()
        self._unread = []
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._listener, selectors.EVENT_READ)
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def lose_one_reply(self, is_chosen):
        """That of the next request which `is_chosen`."""

        def decide(request):
            if chosen := is_chosen(request):
                self.loses_reply = lambda request: False
            return chosen

        self.loses_reply = decide

    def cut(self):
        """Closes every connection, and each new one, until `heal`."""
        with self._lock:
            self._state = "cut"
            for client in list(self._clients):
                self._drop(client)

    def go_silent(self):
        """The connections that exist stay open and carry nothing more, as when a router forgets them."""
        with self._lock:
            self._peers = dict.fromkeys(self._peers)

    def stop_reading(self):
        """Like `go_silent`, but what is sent is not even taken, so a sender's buffer fills."""
        with self._lock:
            for end in self._peers:
                self._selector.unregister(end)
            self._unread += self._peers
            self._peers, self._clients = {}, set()

    def heal(self):
        self._state = "open"

    def _run(self):
        while self._state != "closed":
            for key, _ in self._selector.select(0.05):
                with self._lock:
                    if key.fileobj is self._listener:
                        self._accept()
                    elif key.fileobj in self._peers:
                        self._forward(key.fileobj)

    def _accept(self):
        client, upstream = self._listener.accept()[0], socket.socket(socket.AF_UNIX)
        if self._state != "open" or upstream.connect_ex(self._target):
            client.close()
            upstream.close()
            return
        self._clients.add(client)
        self._peers |= {client: upstream, upstream: client}
        for end in (client, upstream):
            end.settimeout(1)  # A frozen reader must not stall the others for long.
            self._selector.register(end, selectors.EVENT_READ)

    def _forward(self, source):
        peer = self._peers[source]
        with contextlib.suppress(OSError):
            data = source.recv(1 << 16)
            if data and source not in self._doomed:
                if peer:
                    if source in self._clients and self.loses_reply(data):
                        self._doomed.add(peer)
                    peer.sendall(data)
                return
            self.replies_lost += bool(data)
        self._drop(source)

    def _drop(self, one_end):
        for end in (one_end, self._peers.get(one_end)):
            if end in self._peers:
                del self._peers[end]
                self._clients.discard(end)
                self._doomed.discard(end)
                self._selector.unregister(end)
                end.close()

    def close(self):
        self._state = "closed"
        self._thread.join()
        for end in [*self._peers, *self._unread, self._listener, self._selector]:
            end.close()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()
