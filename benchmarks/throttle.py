"""A loopback proxy that holds all of its connections together to one speed in each direction."""

import socket
import socketserver
import threading
import time
from contextlib import contextmanager, suppress

RATE = 50_000_000


class _Link:
    def __init__(self):
        self.bytes, self._due, self._turn = 0, 0.0, threading.Lock()

    def carry(self, source, target):
        with suppress(OSError):
            while chunk := source.recv(1 << 18):
                with self._turn:
                    self.bytes += len(chunk)
                    self._due = due = max(self._due, time.monotonic() - 0.05) + len(chunk) / RATE
                time.sleep(max(0, due - time.monotonic()))
                target.sendall(chunk)
            target.shutdown(socket.SHUT_WR)


@contextmanager
def throttled(address):
    """Yield the address to use in place of `HOST:PORT`, and a function that gives the busier way's bytes."""
    host, port = address.split(":")
    up, down = _Link(), _Link()

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection((host, int(port))) as server:
                for end in (server, self.request):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                (
                    back := threading.Thread(target=down.carry, args=(server, self.request), daemon=True)
                ).start()
                up.carry(self.request, server)
                back.join()

    class Server(socketserver.ThreadingTCPServer):
        daemon_threads, request_queue_size = True, 64

    with Server(("127.0.0.1", 0), Handler) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{proxy.server_address[1]}", lambda: max(up.bytes, down.bytes)
        proxy.shutdown()
