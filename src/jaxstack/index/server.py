"""An index on loopback that shows a resolver the Chooser's pages, and hides logins from the resolver."""

import json
import os
import shutil
import threading
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingTCPServer
from urllib.parse import quote, unquote

from jaxstack.errors import JaxstackError
from jaxstack.index.choice import Chooser
from jaxstack.index.client import AS_STORED, File

_UNDATED = "2000-01-01T00:00:00Z"
"""Before any `as_of`."""
_RELAYED = ("Content-Length", "Content-Range", "Accept-Ranges")


class _Server(ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, chooser: Chooser) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.chooser = chooser
        self.secret = os.urandom(16).hex()
        """In every path, as other users of this host can reach the port."""
        self.files: dict[str, File] = {}
        self.errors: list[Exception] = []

    def handle_error(self, request: object, client_address: object) -> None:
        """A resolver hangs up once it has read a wheel's metadata."""


@contextmanager
def serve(chooser: Chooser) -> Iterator[str]:
    """Yield the index's URL. An error that a request met is raised when the block ends."""
    with _Server(chooser) as server:
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}/{server.secret}/simple"
        except JaxstackError:
            if not server.errors:
                raise
        finally:
            server.shutdown()
    if server.errors:
        raise server.errors[0]


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, format: str, *arguments: object) -> None:
        pass

    def do_GET(self) -> None:
        try:
            match unquote(self.path).strip("/").split("/"):
                case [self.server.secret, "simple", name]:
                    self._send_page(name)
                case [self.server.secret, "files", key, filename]:
                    file = self.server.files[key]
                    self._send_file(file, metadata=filename != file.filename)
                case _:
                    self._reply(404)
        except ConnectionError:
            raise
        except Exception as error:
            self.server.errors.append(error)
            self._reply(400)  # Resolvers neither retry it nor go on to another index.

    do_HEAD = do_GET

    def _send_page(self, name: str) -> None:
        if (page := self.server.chooser.page(name)) is None:
            self._reply(404)
            return
        entries = []
        for file in page:
            self.server.files[key := str(hash(file.url))] = file
            entries.append(
                {
                    "filename": file.filename,
                    "url": f"/{self.server.secret}/files/{key}/{quote(file.filename)}",
                    "hashes": {"sha256": file.sha256} if file.sha256 else {},
                    "upload-time": file.uploaded.isoformat() if file.uploaded else _UNDATED,
                    "requires-python": file.requires_python,
                    "yanked": file.yanked,
                    "core-metadata": file.is_wheel and bool(file.has_metadata or file.path),
                }
            )
        document = {"meta": {"api-version": "1.0"}, "name": name, "files": entries}
        self._reply(200, json.dumps(document).encode(), "application/vnd.pypi.simple.v1+json")

    def _send_file(self, file: File, *, metadata: bool) -> None:
        if metadata and file.path:
            self._reply(200, _read_metadata(file.path))
            return
        asked = AS_STORED | ({"Range": self.headers["Range"]} if "Range" in self.headers else {})
        url = f"{file.url}.metadata" if metadata else file.url
        with self.server.chooser.index.get(url, file.filename, asked) as response:
            self.send_response(response.status_code)
            for name in (name for name in _RELAYED if name in response.headers):
                self.send_header(name, response.headers[name])
            self.send_header("Cache-Control", "no-store")
            self.send_header("Connection", "close")
            self.end_headers()
            if self.command == "GET":
                shutil.copyfileobj(response.raw, self.wfile)

    def _reply(self, status: int, body: bytes = b"", kind: str = "text/plain") -> None:
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", "no-store")
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")


def _read_metadata(path: Path) -> bytes:
    try:
        with zipfile.ZipFile(path) as wheel:
            names = (name for name in wheel.namelist() if name.partition(".dist-info/")[2] == "METADATA")
            return wheel.read(min(names, key=len))
    except (zipfile.BadZipFile, ValueError) as error:
        raise JaxstackError(f"{path} is not a sound wheel: {error}") from None
