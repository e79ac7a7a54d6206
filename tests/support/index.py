"""A package index on loopback."""

import base64
import hashlib
import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

from pip._internal.models.index import PyPI

from support import wheels


class Index:
    """Serves what is added to it. With `forward`, other names are redirected to pip's default index.

    `fault(handler)` runs before each request, and answers it itself by returning True.
    """

    def __init__(self, folder, *, forward=False):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.forward = folder, forward
        self.projects, self.requests = {}, []
        self.login = self.fault = None
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.index = self
        self.url = f"http://127.0.0.1:{self._server.server_port}/simple"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def add(self, name, version, files=None, *, day="2025-01-01", **options):
        return self.add_file(name, wheels.wheel(self.folder, name, version, files, **options), day=day)

    def add_file(self, name, path, *, day="2025-01-01"):
        if path.parent != self.folder:
            path = self.folder / shutil.copy(path, self.folder)
        with path.open("rb") as file:
            sha256 = hashlib.file_digest(file, "sha256").hexdigest()
        entry = {"filename": path.name, "url": f"../../files/{path.name}", "hashes": {"sha256": sha256}}
        entry |= {"size": path.stat().st_size} | ({"upload-time": f"{day}T12:00:00Z"} if day else {})
        self.projects.setdefault(name, {})[path.name] = entry
        return path

    def add_jax(self, version="1.0.0", *, day="2025-01-01", python=">=3.11", devices=("tpu", "cuda12")):
        """Stand-ins with the dependencies of a jax release, and the installers. They fail every check."""
        requires = [f"jaxlib=={version}"]
        requires += [f'libtpu=={version}.*; extra == "tpu"'] if "tpu" in devices else []
        for device in (each for each in devices if each.startswith("cuda")):
            requires.append(f'jax-{device}-plugin=={version}; extra == "{device}"')
            self.add(f"jax-{device}-plugin", version, requires=[f"jax-{device}-pjrt=={version}"], day=day)
            self.add(f"jax-{device}-pjrt", version, day=day)
        metadata = "\n".join([f"Requires-Python: {python}", *(f"Provides-Extra: {each}" for each in devices)])
        self.add("jax", version, requires=requires, metadata=metadata, day=day)
        self.add("jaxlib", version, day=day)
        for installer in () if self.forward else ("pip", "uv"):
            self.add(installer, "1.0", day=day and "2024-01-01")

    def add_device_libraries(self):
        """What jax 1.0.0 needs on cuda12 and tpu."""
        self.add("jax-cuda12-plugin", "1.0.0", requires=["jax-cuda12-pjrt==1.0.0", "nvidia-cublas-cu12"])
        self.add("nvidia-cublas-cu12", "12.1")
        self.add("libtpu", "1.0.0")

    def downloads(self):
        return [path.rpartition("/")[2] for path in self.requests if path.startswith("/files/")]


def requested_part(request, size):
    """The status, headers and byte range with which to answer a request for a file."""
    if not (wanted := request.headers.get("Range")):
        return 200, {}, range(size)
    first, last = map(int, wanted.removeprefix("bytes=").split("-"))
    part = range(size)[first : last + 1]
    return 206, {"Content-Range": f"bytes {first}-{part[-1]}/{size}"}, part


class _Server(ThreadingHTTPServer):
    request_queue_size = 64

    def handle_error(self, request, client_address):
        """Clients hang up in the tests that kill them."""


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def reply(self, status, body=b"", headers=None):
        self.send_response(status)
        for name, value in {
            "Content-Length": len(body),
            "Cache-Control": "no-store",
            **(headers or {}),
        }.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)
        return True

    def do_GET(self):
        index = self.server.index
        index.requests.append(self.path)
        kind, _, name = unquote(self.path).strip("/").partition("/")
        if index.fault and index.fault(self):
            return
        if (
            index.login
            and self.headers["Authorization"] != f"Basic {base64.b64encode(index.login.encode()).decode()}"
        ):
            self.reply(401, headers={"WWW-Authenticate": "Basic"})
        elif kind == "files" and (index.folder / name).is_file():
            content = (index.folder / name).read_bytes()
            status, headers, part = requested_part(self, len(content))
            self.reply(status, content[part.start : part.stop], headers)
        elif kind == "simple" and name in index.projects:
            page = {
                "meta": {"api-version": "1.1"},
                "name": name,
                "files": list(index.projects[name].values()),
            }
            self.reply(
                200, json.dumps(page).encode(), {"Content-Type": "application/vnd.pypi.simple.v1+json"}
            )
        elif kind == "simple" and index.forward:
            self.reply(302, headers={"Location": f"{PyPI.simple_url}/{name}/"})
        else:
            self.reply(404)

    do_HEAD = do_GET
