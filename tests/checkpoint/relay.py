"""A loopback relay before a test's own server, which counts traffic and can lose a reply."""

import socket
import threading
from contextlib import suppress
from urllib.parse import urlsplit

from tests.services import HOST


class Relay:
    """Connect to `url` in place of the server's own.

    Attributes:
        requests: How many times a client has spoken after the server did.
        received: How many bytes the server has sent.
        lose_reply_to: Bytes. The next request that holds them is delivered, and when the server
            answers, the connection is cut.
        meanwhile: Called just before that cut.
    """

    def __init__(self, url):
        self._port = urlsplit(url).port
        self._listener = socket.create_server((HOST, 0))
        self._threads, self._sockets = [], [self._listener]
        self.url = url.replace(f":{self._port}/", f":{self._listener.getsockname()[1]}/")
        self.requests = self.received = self.lost = 0
        self.lose_reply_to = None
        self.meanwhile = lambda: None

    def __enter__(self):
        self._start(self._accept)
        return self

    def __exit__(self, *exc_info):
        _cut(*self._sockets)
        for thread in self._threads:
            thread.join()
        for each in self._sockets:
            each.close()

    def _start(self, work, *arguments):
        def quietly():
            with suppress(OSError):
                work(*arguments)

        self._threads.append(thread := threading.Thread(target=quietly, daemon=True))
        thread.start()

    def _accept(self):
        while True:
            client = self._listener.accept()[0]
            server = socket.create_connection((HOST, self._port))
            self._sockets += [client, server]
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            line = {"answered": True, "doomed": False}
            self._start(self._forward_requests, client, server, line)
            self._start(self._forward_replies, client, server, line)

    def _forward_requests(self, client, server, line):
        while data := client.recv(2**16):
            self.requests += line["answered"]
            line["answered"] = False
            if self.lose_reply_to and self.lose_reply_to in data:
                self.lose_reply_to, line["doomed"] = None, True
            server.sendall(data)
        _cut(server)

    def _forward_replies(self, client, server, line):
        while data := server.recv(2**16):
            if line["doomed"]:
                self.lost += 1
                self.meanwhile()
                break
            self.received += len(data)
            line["answered"] = True
            client.sendall(data)
        _cut(client, server)


def _cut(*sockets):
    for each in sockets:
        with suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)
