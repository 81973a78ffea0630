"""A bad link to a server on the loopback address."""

import contextlib
import socket
import threading
from dataclasses import dataclass


@dataclass(eq=False)
class Link:
    client: socket.socket
    server: socket.socket
    # For good: neither side is told, whatever the other does.
    is_silent: bool
    loses_reply: bool = False

    def cut(self) -> None:
        for end in (self.client, self.server):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)


class Proxy:
    def __init__(self, to: int) -> None:
        self.to, self.listener = to, socket.create_server(("127.0.0.1", 0))
        self.port: int = self.listener.getsockname()[1]
        self.links: set[Link] = set()
        self.is_down = self.is_silent = False
        # Requests that hold this reach the server, and their replies are lost.
        self.lose_replies_to: bytes | None = None
        threading.Thread(target=self.accept, daemon=True).start()

    def cut(self) -> None:
        self.is_down = True
        for link in list(self.links):
            link.cut()

    def silence(self) -> None:
        self.is_silent = True
        for link in list(self.links):
            link.is_silent = True

    def heal(self) -> None:
        self.is_down, self.is_silent, self.lose_replies_to = False, False, None

    def accept(self) -> None:
        while True:
            client, _ = self.listener.accept()
            threading.Thread(target=self.connect, args=(client,), daemon=True).start()

    def connect(self, client: socket.socket) -> None:
        with client, contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self.to)) as server:
            if self.is_down:
                return
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            link = Link(client, server, self.is_silent)
            self.links.add(link)
            replies = threading.Thread(target=self.carry, args=(link, server, client), daemon=True)
            replies.start()
            self.carry(link, client, server)
            # As TCP's keepalive would in the end, or silent sessions would use up the server's.
            replies.join(timeout=30)
            link.cut()
            self.links.remove(link)

    def carry(self, link: Link, source: socket.socket, target: socket.socket) -> None:
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                if source is link.server and link.loses_reply:
                    break
                fatal = self.lose_replies_to
                link.loses_reply |= source is link.client and fatal is not None and fatal in data
                if not link.is_silent:
                    target.sendall(data)
        if not link.is_silent:
            link.cut()
