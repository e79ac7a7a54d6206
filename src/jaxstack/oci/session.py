"""Requests to one repository, after the distribution specification and Docker's token authentication.

They are made in this process, over kept connections and with one login. A push after an edit makes dozens,
and a new crane for each step would connect and run the credential helper again each time.
"""

import ipaddress
import json
import os
import re
import ssl
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlencode, urljoin, urlsplit

import urllib3
from urllib3 import exceptions

from jaxstack import __version__
from jaxstack.host import parallel
from jaxstack.oci import logins, refusals
from jaxstack.oci.refusals import Cause, RegistryError

PIECE = 1 << 18
"""The time limit for silence applies to sending each piece of this size."""
_LONGEST_REPLY = 32 << 20
_LOGIN_TRIES = 3
"""Few, so that a wrong password does not lock the account."""
_TOKEN_TRIES = 6
"""A token that was issued shows that the password is right."""
_REDIRECTS = 5

Body = bytes | Callable[[], Iterable[bytes]] | None
Sink = Callable[[bytes], object]


@dataclass(frozen=True)
class Reply:
    url: str
    status: int
    headers: Mapping[str, str]
    content: bytes

    def json(self) -> dict[str, Any]:
        """Empty if the content is no JSON object."""
        with suppress(ValueError):
            if isinstance(document := json.loads(self.content), dict):
                return document
        return {}

    def __str__(self) -> str:
        """Worded as crane words a failure, which `refusals` reads."""
        errors = [each for each in self.json().get("errors") or () if isinstance(each, dict)]
        said = [f"{each.get('code')}: {each.get('message')}"[:500] for each in errors[:3]]
        return "; ".join(said if said and self.status == 404 else [*said, f"status code {self.status}"])


class Session:
    """Safe to share between threads."""

    def __init__(self, name: str) -> None:
        self.name = name
        host, _, self.path = name.partition("/")
        self._host = logins.DOCKER_HUB if host == "docker.io" else host
        if self._host == logins.DOCKER_HUB and "/" not in self.path:
            self.path = f"library/{self.path}"
        self._root = self._challenge = ""
        self._login: logins.Login | None = None
        self._authorizations: dict[tuple[str, ...], str] = {}
        self._pools: dict[tuple[str, str], urllib3.PoolManager] = {}
        self._logging_in, self._pooling = threading.Lock(), threading.Lock()

    def request(
        self,
        method: str,
        target: str,
        body: Body = None,
        headers: Mapping[str, str] | None = None,
        *,
        sink: Sink | None = None,
        also_reads: str | None = None,
        seconds: float | None = None,
    ) -> Reply:
        """`target` is a URL or a path below the repository's. A successful reply's content goes to `sink`.

        A reply of 404 is returned, and any other failure raised. `seconds` shortens the limit on silence.
        """
        writing = method not in ("GET", "HEAD")
        scopes: tuple[str, ...] = (f"repository:{self.path}:{'push,pull' if writing else 'pull'}",)
        scopes += (f"repository:{also_reads}:pull",) if also_reads else ()
        limit = seconds or refusals.SILENCE_SECONDS

        def exchange() -> Reply:
            for tries in range(1, _TOKEN_TRIES + 1):
                authorization = self._authorization(scopes, limit)
                url = urljoin(f"{self._root}/v2/{self.path}/", target)
                reply = self._follow(method, url, body, headers or {}, authorization, sink, limit)
                if reply.status != 401:
                    break
                with self._logging_in:
                    self._challenge = reply.headers.get("WWW-Authenticate", self._challenge)
                    if self._authorizations.get(scopes) == authorization:
                        self._authorizations, self._login = {}, None
                if tries == _LOGIN_TRIES and not authorization.startswith("Bearer "):
                    break
            return reply

        try:
            reply = parallel.interruptible(exchange)
        except (exceptions.HTTPError, ValueError) as error:
            raise self._failure(error, writing, seconds) from None
        if reply.status >= 300 and reply.status != 404:
            raise RegistryError(self.name, str(reply), writing=writing)
        return reply

    def _failure(self, error: Exception, writing: bool, seconds: float | None) -> RegistryError:
        if isinstance(error, _LoginError):
            return RegistryError(self.name, str(error), writing=writing, cause=error.cause)
        parts = (error, *error.args)
        if isinstance(
            error, exceptions.NewConnectionError | exceptions.ProxyError | exceptions.ConnectTimeoutError
        ):
            cause = Cause.UNREACHABLE
        elif any(isinstance(part, TimeoutError | exceptions.TimeoutError) for part in parts):
            return refusals.silence(self.name, writing=writing, seconds=seconds)
        elif any(isinstance(part, ssl.SSLCertVerificationError) for part in parts):
            cause = Cause.UNTRUSTED
        else:
            cause = Cause.OTHER if isinstance(error, ValueError) else Cause.PASSING
        said = re.sub(r"^<?[\w.]+(\(.*?\)| object .*?>): ", "", str(error))
        return RegistryError(self.name, said, writing=writing, cause=cause)

    def _authorization(self, scopes: tuple[str, ...], limit: float) -> str:
        with self._logging_in:
            if not self._root:
                self._greet(limit)
            if scopes not in self._authorizations:
                self._authorizations[scopes] = self._answer(scopes, limit) if self._challenge else ""
            return self._authorizations[scopes]

    def _greet(self, limit: float) -> None:
        """Find the scheme and the kind of login. As with crane, only a private address may lack TLS."""
        hostname = urlsplit(f"//{self._host}").hostname or ""
        schemes = (
            ["http", "https"] if _is_loopback(hostname) else ["https", "http"][: 1 + _is_private(hostname)]
        )
        for scheme in schemes:
            try:
                reply = self._send("GET", f"{scheme}://{self._host}/v2/", None, {}, None, limit)
            except (exceptions.ProtocolError, exceptions.SSLError, exceptions.NewConnectionError) as error:
                if scheme == schemes[-1] or isinstance(error.args[0], ssl.SSLCertVerificationError):
                    raise
                continue
            if reply.status in (200, 401) or scheme == schemes[-1]:
                self._root, self._challenge = (
                    f"{scheme}://{self._host}",
                    reply.headers.get("WWW-Authenticate", ""),
                )
                return

    def _answer(self, scopes: tuple[str, ...], limit: float) -> str:
        """The Authorization header that the registry's challenge asks for."""
        try:
            login = self._login = self._login or logins.of(self._host)
        except ValueError as error:
            raise _LoginError(str(error), Cause.LOGIN) from None
        basic = login.basic and f"Basic {login.basic}"
        if login.registry_token:
            return f"Bearer {login.registry_token}"
        if not self._challenge.lower().startswith("bearer"):
            return basic
        fields = dict(re.findall(r'(\w+)="([^"]*)"', self._challenge))
        realm = fields.get("realm", "")
        if urlsplit(realm).scheme not in ("https", urlsplit(self._root).scheme):
            raise _LoginError("it names no token service that has TLS", Cause.OTHER)
        service = {"service": fields["service"]} if "service" in fields else {}
        if login.identity_token:
            grant = {
                "grant_type": "refresh_token",
                "refresh_token": login.identity_token,
                "client_id": "jaxstack",
            }
            form = urlencode(service | grant | {"scope": " ".join(scopes)}).encode()
            reply = self._send(
                "POST", realm, form, {"Content-Type": "application/x-www-form-urlencoded"}, None, limit
            )
        else:
            url = with_query(realm, **service, scope=scopes)
            reply = self._send("GET", url, None, {"Authorization": basic} if basic else {}, None, limit)
        if not (token := reply.json().get("token") or reply.json().get("access_token")):
            self._login = None
            raise _LoginError(f"its token service answered {reply}", None)
        return f"Bearer {token}"

    def _follow(
        self,
        method: str,
        url: str,
        body: Body,
        headers: Mapping[str, str],
        login: str,
        sink: Sink | None,
        limit: float,
    ) -> Reply:
        """Blobs are often served by another host, which must not get the login."""
        for _ in range(_REDIRECTS):
            own = {"Authorization": login} if login and _origin(url) == _origin(self._root) else {}
            reply = self._send(method, url, body, {**headers, **own}, sink, limit)
            if reply.status not in (301, 302, 303, 307, 308) or "Location" not in reply.headers:
                break
            url = urljoin(url, reply.headers["Location"])
        return reply

    def _send(
        self, method: str, url: str, body: Body, headers: Mapping[str, str], sink: Sink | None, limit: float
    ) -> Reply:
        response = self._pool(url).request(
            method,
            url,
            body=body() if callable(body) else body,
            headers={"User-Agent": f"jaxstack/{__version__}", **headers},
            timeout=limit,
            retries=False,
            redirect=False,
            preload_content=False,
            decode_content=False,
        )
        content = bytearray()
        try:
            while piece := response.read(PIECE):
                parallel.checkpoint()
                (sink if sink and response.status == 200 else content.extend)(piece)
                if len(content) > _LONGEST_REPLY:
                    raise ValueError(f"its reply is longer than {_LONGEST_REPLY >> 20} MiB")
        except BaseException:
            response.close()
            raise
        finally:
            response.release_conn()
        return Reply(url, response.status, response.headers, bytes(content))

    def _pool(self, url: str) -> urllib3.PoolManager:
        parts = urlsplit(url)
        with self._pooling:
            if (key := (parts.scheme, parts.netloc)) not in self._pools:
                options: dict[str, Any] = {"maxsize": 2 * parallel.CONNECTIONS}
                options |= {"ssl_context": _tls()} if parts.scheme == "https" else {}
                if proxy := _proxy(url):
                    login = unquote(urllib3.util.parse_url(proxy).auth or "") or None
                    headers = urllib3.make_headers(proxy_basic_auth=login)
                    self._pools[key] = urllib3.ProxyManager(proxy, proxy_headers=headers, **options)
                else:
                    self._pools[key] = urllib3.PoolManager(**options)
            return self._pools[key]


class _LoginError(ValueError):
    def __init__(self, message: str, cause: Cause | None) -> None:
        super().__init__(message)
        self.cause = cause


def with_query(url: str, **query: object) -> str:
    return f"{url}{'&' if '?' in url else '?'}{urlencode(query, doseq=True)}"


def _origin(url: str) -> tuple[str, str | None, int]:
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)


def _is_loopback(hostname: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(hostname).is_loopback
    return hostname == "localhost" or hostname.endswith(".localhost")


def _is_private(hostname: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(hostname).is_private
    return hostname.endswith(".local")


def _proxy(url: str) -> str | None:
    parts = urlsplit(url)
    if _is_loopback(parts.hostname or ""):
        return None
    from urllib import request

    proxy = None if request.proxy_bypass(parts.netloc) else request.getproxies().get(parts.scheme)
    return proxy if not proxy or "://" in proxy else f"http://{proxy}"


def _tls() -> ssl.SSLContext:
    """Trusts what crane trusts. OpenSSL alone would read only the files with hashed names in SSL_CERT_DIR."""
    context = ssl.create_default_context()
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    for folder in map(Path, filter(None, os.environ.get("SSL_CERT_DIR", "").split(":"))):
        for path in () if any(folder.glob("*.0")) else folder.glob("*"):
            with suppress(OSError):
                context.load_verify_locations(path)
    return context
