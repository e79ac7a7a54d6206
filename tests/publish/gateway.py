"""Debian's registry with TLS and a password, behind a proxy that behaves as Artifact Registry does."""

import base64
import hashlib
import http.client
import json
import os
import re
import socket
import ssl
import subprocess
import threading
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from jaxstack.oci.formats import INDEX, MANIFEST
from support import services

PASSWORD = "s3cr3t'\"$(id)pw"


def basic(user, password):
    return base64.b64encode(f"{user}:{password}".encode()).decode()


@dataclass(frozen=True)
class Origin:
    address: str
    certificate: Path
    key: Path

    def request(self, method, path, body=None, headers=None):
        context = ssl.create_default_context(cafile=self.certificate)
        headers = {"Accept": f"{MANIFEST}, {INDEX}", **(headers or {})}
        with closing(http.client.HTTPSConnection(self.address, context=context)) as connection:
            connection.request(
                method, path, body, headers | {"Authorization": f"Basic {basic('writer', PASSWORD)}"}
            )
            reply = connection.getresponse()
            return reply.status, reply.read(), dict(reply.headers)


@contextmanager
def origin(folder):
    certificate, key, passwords = folder / "cert.pem", folder / "key.pem", folder / "htpasswd"
    request = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=registry"
    names = ["-addext", "subjectAltName=IP:127.0.0.1"]
    for command in (
        [*request.split(), *names, "-keyout", key, "-out", certificate],
        ["htpasswd", "-Bbc", "-C4", passwords, "writer", PASSWORD],
    ):
        subprocess.run(command, check=True, capture_output=True)
    with services.registry(
        folder,
        http={"tls": {"certificate": str(certificate), "key": str(key)}, "relativeurls": True},
        auth={"htpasswd": {"realm": "registry", "path": str(passwords)}},
    ) as address:
        yield Origin(address, certificate, key)


class Gateway(ThreadingHTTPServer):
    """Trades logins for tokens, knows a `writer` and a `reader`, and refuses uploads in several chunks.

    `fault(handler)` runs before each request that has a valid token, and answers it by returning True.
    `token_fault` does so for the token service, and `greeting_fault` for a request with no valid token.
    """

    request_queue_size = 64

    def __init__(self, origin):
        super().__init__(("127.0.0.1", 0), _Handler)
        context = self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(origin.certificate, origin.key)
        self.socket = context.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        self.origin, self.address = origin, f"127.0.0.1:{self.server_port}"
        self.password, self.immutable, self.fault = PASSWORD, False, None
        self.realm, self.token_fault, self.greeting_fault = f"https://{self.address}/token", None, None
        self.referrers = {}
        """By the subject's digest. None stands for a registry without the referrers API."""
        self.tokens, self.requests, self.uploads = {}, [], set()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Clients hang up in the tests that kill them."""

    def writes(self):
        return [path for method, path in self.requests if method not in ("GET", "HEAD")]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def reply(self, status, body=b"", headers=None):
        self.send_response_only(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)
        return True

    def refuse(self, status, code, message, headers=None):
        return self.reply(
            status, json.dumps({"errors": [{"code": code, "message": message}]}).encode(), headers
        )

    def hang_up(self):
        self.close_connection = True
        self.connection.shutdown(socket.SHUT_RDWR)
        return True

    def forward(self):
        names = [name for name in ("Accept", "Content-Type") if name in self.headers]
        kept = {name: ", ".join(self.headers.get_all(name)) for name in names}
        answer = self.server.origin.request(self.command, self.path, self.body, kept)
        if answer[0] == 201 and "/manifests/" in self.path and self.server.referrers is not None:
            manifest = json.loads(self.body)
            if "subject" in manifest:
                digest = f"sha256:{hashlib.sha256(self.body).hexdigest()}"
                entry = {"mediaType": MANIFEST, "digest": digest, "size": len(self.body)}
                listed = self.server.referrers.setdefault(manifest["subject"]["digest"], {})
                listed[digest] = entry | {"artifactType": manifest["artifactType"]}
        return answer

    def serve(self):
        gateway = self.server
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        credential = self.headers.get("Authorization", "").partition(" ")[2]
        if self.path.startswith("/token"):
            return (gateway.token_fault and gateway.token_fault(self)) or self._issue(credential)
        if not (user := gateway.tokens.get(credential)):
            if gateway.greeting_fault and gateway.greeting_fault(self):
                return True
            challenge = f'Bearer realm="{gateway.realm}",service="gateway"'
            return self.refuse(401, "UNAUTHORIZED", "not authenticated", {"WWW-Authenticate": challenge})
        gateway.requests.append((self.command, self.path))
        if user == "anonymous":
            return self.refuse(403, "DENIED", "Unauthenticated request.")
        if user == "reader" and self.command not in ("GET", "HEAD"):
            return self.refuse(
                403, "DENIED", 'Permission "artifactregistry.repositories.uploadArtifacts" denied'
            )
        return (gateway.fault and gateway.fault(self)) or self._quirks() or self.reply(*self.forward())

    def _issue(self, credential):
        known = {
            basic(user, self.server.password): user for user in ("writer", "reader", "oauth2accesstoken")
        }
        if not (user := known.get(credential) if credential else "anonymous"):
            return self.refuse(401, "UNAUTHORIZED", "authentication failed")
        self.server.tokens[token := os.urandom(8).hex()] = user
        return self.reply(200, json.dumps({"token": token}).encode())

    def _quirks(self):
        gateway, path = self.server, self.path.partition("?")[0]
        if "/blobs/uploads/" in path and self.body:
            if path in gateway.uploads:
                return self.refuse(405, "UNSUPPORTED", "chunked uploads are not supported")
            gateway.uploads.add(path)
        if "/referrers/" in path and gateway.referrers is not None:
            listed = list(gateway.referrers.get(path.rpartition("/")[2], {}).values())
            index = {"schemaVersion": 2, "mediaType": INDEX, "manifests": listed}
            return self.reply(200, json.dumps(index).encode(), {"Content-Type": INDEX})
        if gateway.immutable and self.command == "PUT" and re.search(r"/manifests/[^:]+$", path):
            status, present, _ = gateway.origin.request("GET", path)
            if status == 200 and present != self.body:
                return self.refuse(400, "MANIFEST_INVALID", "The repository has enabled tag immutability")
        return False

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = serve
