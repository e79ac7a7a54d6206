"""What a unit test may not reach: stand-ins for the network, a Docker daemon and the system's tools."""

import socketserver
import threading
from contextlib import contextmanager

TOOLS = ["apt-get", "bwrap", "containerd", "docker", "docker-registry", "dockerd", "mmdebstrap", "unshare"]
TOOLS += ["chromium", "gcc", "git-lfs", "htpasswd", "ip", "openssl", "ps", "skopeo", "umoci", "zstd"]
"""They need privileges, or only `make test` installs them."""


class Fence:
    """In `env`, the proxy, the Docker daemon and TOOLS are stand-ins that note each use and refuse it."""

    def __init__(self, folder, port, path):
        self.log = folder / "log"
        self.log.touch()
        for tool in TOOLS:
            (folder / tool).write_text(f"#!/bin/sh\necho \"ran {tool}\" >> '{self.log}'\nexit 1\n")
            (folder / tool).chmod(0o755)
        proxies = dict.fromkeys(("http_proxy", "https_proxy"), f"http://127.0.0.1:{port}")
        proxies["no_proxy"] = "127.0.0.1"
        self.env = proxies | {name.upper(): value for name, value in proxies.items()}
        self.env |= {"PATH": f"{folder}:{path}", "DOCKER_HOST": f"tcp://127.0.0.1:{port}"}

    def take_uses(self):
        """What was tried since the last call."""
        uses = sorted(set(self.log.read_text().splitlines()))
        self.log.write_text("")
        return uses


class _Refusal(socketserver.StreamRequestHandler):
    def handle(self):
        request = self.rfile.readline().decode(errors="replace").rpartition(" HTTP/")[0]
        with self.server.fence.log.open("a") as log:
            print("sent", request, file=log)
        while self.rfile.readline().strip():
            pass
        self.wfile.write(b"HTTP/1.0 403 Not in a unit test\r\nContent-Length: 0\r\n\r\n")


@contextmanager
def put_up_fence(folder, path):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Refusal) as server:
        server.fence = Fence(folder, server.server_address[1], path)
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server.fence
        server.shutdown()
