"""Requests to one repository, after the distribution specification and Docker's token authentication.

They are made in this process, over kept connections and with one login. The login goes only to the registry
and to the token service that the registry itself names. Any other host is reached without it, and what such
a host asks for is not given.
"""

import math
import re
import ssl
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from urllib.parse import urlencode, urljoin

from urllib3 import exceptions

from jaxstack import __version__
from jaxstack.host import parallel
from jaxstack.oci import logins, refusals
from jaxstack.oci.connections import Connections, parse_origin
from jaxstack.oci.refusals import Cause, Limits, RegistryError
from jaxstack.oci.replies import Reply

PIECE = 1 << 18
"""The time limit for silence applies to sending each piece of this size."""
_LONGEST_REPLY = 32 << 20
_LOGIN_TRIES = 3
"""Few, so that a wrong password does not lock the account."""
_TOKEN_TRIES = 6
"""A token that was issued shows that the password is right."""
_MOUNT_TRIES = 2
_REDIRECTS = 10
_NO_TLS = ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE", "PACKET_LENGTH_TOO_LONG")
"""What OpenSSL's releases call an answer in plain HTTP."""
_LASTING = (Cause.LOGIN, Cause.ROLE, Cause.OTHER)
_TOKEN_SERVICE = "its token service"

Body = bytes | Callable[[], Iterable[bytes]] | None
Sink = Callable[[bytes], object]


@dataclass(frozen=True)
class _Request:
    method: str
    url: str
    limits: Limits
    body: Body = None
    headers: Mapping[str, str] = field(default_factory=dict)
    sink: Sink | None = None


class _RefusedError(Exception):
    """By `server`, which the registry is or names, before the request itself could be sent."""

    def __init__(self, reply: Reply, server: str) -> None:
        self.reply, self.server = reply, server


class _LoginError(Exception):
    """The stored login cannot be read."""


class Session:
    """Safe to share between threads."""

    def __init__(self, name: str) -> None:
        self.name = name
        host, _, self.path = name.partition("/")
        self._host = logins.DOCKER_HUB if host == "docker.io" else host
        if self._host == logins.DOCKER_HUB and "/" not in self.path:
            self.path = f"library/{self.path}"
        self._connections = Connections(host)
        self._root = self._challenge = self._realm = ""
        self._login: logins.Login | None = None
        self._last_login = logins.Login()
        """What a refusal is explained by, after `_login` has been dropped to be read again."""
        self._authorizations: dict[tuple[str, ...], str] = {}
        self._logging_in = threading.Lock()
        self._busy_until = 0.0

    def request(
        self,
        method: str,
        target: str,
        body: Body = None,
        headers: Mapping[str, str] | None = None,
        *,
        limits: Limits,
        pushing: bool = False,
        required: bool = False,
        sink: Sink | None = None,
        also_reads: str | None = None,
    ) -> Reply:
        """`target` is a URL or a path below the repository's. A successful reply's content goes to `sink`.

        A read that is not `required` returns a reply of 404, and any other failure is raised. With `pushing`,
        a read uses a token that may push too: on Quay, only asking for one makes a new repository.
        """
        writing = method not in ("GET", "HEAD")
        pushing = pushing or writing
        scopes: tuple[str, ...] = (f"repository:{self.path}:{'push,pull' if pushing else 'pull'}",)
        scopes += (f"repository:{also_reads}:pull",) if also_reads else ()
        request = _Request(method, target, limits, body, headers or {}, sink)
        refusals.pause(self._busy_until - time.monotonic())
        try:
            reply = parallel.run_interruptibly(lambda: self._exchange(request, scopes))
        except _RefusedError as error:
            raise self._explain_refusal(error.reply, error.server, pushing, limits) from None
        except (exceptions.HTTPError, ValueError, TimeoutError, _LoginError) as error:
            raise self._explain_failure(error, pushing, limits) from None
        if reply.status < 300 or (reply.status == 404 and not (writing or required)):
            return reply
        raise self._explain_refusal(reply, "", pushing, limits)

    def _exchange(self, request: _Request, scopes: tuple[str, ...]) -> Reply:
        for tries in range(1, (_MOUNT_TRIES if scopes[1:] else _TOKEN_TRIES) + 1):
            authorization = self._authorize(scopes, request.limits)
            request = replace(request, url=urljoin(f"{self._root}/v2/{self.path}/", request.url))
            reply = self._follow(request, authorization, self._root)
            if reply.status != 401 or parse_origin(reply.url) != parse_origin(self._root):
                break
            with self._logging_in:
                self._challenge = reply.headers.get("WWW-Authenticate", self._challenge)
                if self._authorizations.get(scopes) == authorization:
                    self._authorizations, self._login = {}, None
            if tries == _LOGIN_TRIES and not authorization.startswith("Bearer "):
                break
        if request.method == "HEAD" and reply.status >= 400 and reply.cause in _LASTING:
            return self._fetch_reason(request, authorization, reply)
        return reply

    def _fetch_reason(self, request: _Request, authorization: str, refusal: Reply) -> Reply:
        """The reply to HEAD has no content, so the registry's words come only with GET."""
        request = replace(request, method="GET", headers={**request.headers, "Range": "bytes=0-0"})
        with suppress(exceptions.HTTPError, ValueError):
            if (reply := self._follow(request, authorization, self._root)).status == refusal.status:
                return reply
        return refusal

    def _explain_refusal(self, reply: Reply, server: str, writing: bool, limits: Limits) -> RegistryError:
        cause, login, origin = reply.cause, self._last_login, parse_origin(reply.url)
        facts = [f"status {reply.status}"]
        if self._root and origin != parse_origin(self._realm if server else self._root):
            facts.append(f"from {origin}, which {server or 'the registry'} named and which gets no login")
            cause = Cause.OTHER if cause in (Cause.LOGIN, Cause.ROLE) else cause
        elif server:
            facts.append(f"from {server}")
        if cause is Cause.ROLE and login.is_anonymous:  # Artifact Registry answers 403 then.
            cause = Cause.LOGIN
        if cause in (Cause.LOGIN, Cause.ROLE) and login.stored_for:
            facts.append(f"with the login stored for {login.stored_for}")
        if wait := reply.retry_after if cause is Cause.TRANSIENT else 0:
            facts.append(f"asking for a wait of {math.ceil(wait)} s")
            if wait <= limits.waiting:  # The other threads wait too.
                self._busy_until = max(self._busy_until, time.monotonic() + wait)
        reason = login.mask(reply.reason)
        said = f"{reason} ({', '.join(facts)})" if reason else ", ".join(facts)
        return RegistryError(self.name, said, cause, writing=writing, retry_after=wait)

    def _explain_failure(self, error: Exception, writing: bool, limits: Limits) -> RegistryError:
        parts = (error, *error.args)
        said = re.sub(r"^<?[\w.]+(\(.*?\)| object .*?>): ", "", str(error))
        if isinstance(error, _LoginError):
            cause = Cause.LOGIN
        elif isinstance(
            error, exceptions.NewConnectionError | exceptions.ProxyError | exceptions.ConnectTimeoutError
        ):
            cause = Cause.UNREACHABLE
        elif any(isinstance(part, TimeoutError | exceptions.TimeoutError) for part in parts):
            cause, said = Cause.SILENT, f"no answer in {limits.silence if self._root else limits.greeting} s"
        elif any(isinstance(part, ssl.SSLCertVerificationError) for part in parts):
            cause = Cause.UNTRUSTED
        else:
            cause = Cause.OTHER if isinstance(error, ValueError) else Cause.TRANSIENT
        return RegistryError(self.name, said, cause, writing=writing)

    def _authorize(self, scopes: tuple[str, ...], limits: Limits) -> str:
        with self._logging_in:
            if not self._root:
                # A socket's time limit does not cover the look-up of the host.
                reply = parallel.run_interruptibly(lambda: self._greet(limits), limits.greeting)
                self._root = reply.url.removesuffix("/v2/")
                self._challenge = reply.headers.get("WWW-Authenticate", "")
            if scopes not in self._authorizations:
                self._authorizations[scopes] = self._answer(scopes, limits) if self._challenge else ""
            return self._authorizations[scopes]

    def _greet(self, limits: Limits) -> Reply:
        """Find the scheme and the kind of login. A host that has spoken TLS is never tried without it."""
        *earlier, last = (
            _Request("GET", f"{scheme}://{self._host}/v2/", limits) for scheme in self._connections.schemes
        )
        reply = next(filter(None, map(self._try_scheme, earlier)), None) or self._send(last)
        if reply.cause is Cause.TRANSIENT:
            raise _RefusedError(reply, "")
        return reply

    def _try_scheme(self, request: _Request) -> Reply | None:
        is_plain = request.url.startswith("http:")
        try:
            reply = self._send(request)
        except (exceptions.ProtocolError, exceptions.SSLError, exceptions.NewConnectionError) as error:
            answered_in_plain = getattr(error.args[0], "reason", "") in _NO_TLS
            if is_plain or answered_in_plain or isinstance(error, exceptions.NewConnectionError):
                return None
            raise
        # A server with TLS answers plain HTTP with a redirect or with 400.
        return None if is_plain and 300 <= reply.status <= 400 else reply

    def _answer(self, scopes: tuple[str, ...], limits: Limits) -> str:
        """The Authorization header that the registry's challenge asks for."""
        try:
            login = self._last_login = self._login = self._login or logins.find(self._host, self.path)
        except ValueError as error:
            raise _LoginError(str(error)) from None
        if login.registry_token:
            return f"Bearer {login.registry_token}"
        if not self._challenge.lower().startswith("bearer"):
            return login.header
        reply = self._ask_for_token(login, scopes, limits)
        if not (token := reply.json().get("token") or reply.json().get("access_token")):
            if reply.cause is not Cause.TRANSIENT:
                self._login = None
            raise _RefusedError(reply if reply.status >= 300 else replace(reply, content=b""), _TOKEN_SERVICE)
        return f"Bearer {token}"

    def _ask_for_token(self, login: logins.Login, scopes: tuple[str, ...], limits: Limits) -> Reply:
        fields = dict(re.findall(r'(\w+)="([^"]*)"', self._challenge))
        realm = self._realm = fields.get("realm", "")
        if parse_origin(realm).scheme not in ("https", parse_origin(self._root).scheme):
            raise ValueError("it names no token service that has TLS")
        service = {"service": fields["service"]} if "service" in fields else {}
        if not login.identity_token:
            request = _Request("GET", with_query(realm, **service, scope=scopes), limits)
            return self._follow(request, login.header, realm)
        grant = {
            "grant_type": "refresh_token",
            "refresh_token": login.identity_token,
            "client_id": "jaxstack",
        }
        form = urlencode(service | grant | {"scope": " ".join(scopes)}).encode()
        request = _Request("POST", realm, limits, form, {"Content-Type": "application/x-www-form-urlencoded"})
        return self._follow(request, "", realm, secret_body=True)

    def _follow(
        self, request: _Request, authorization: str, home: str, *, secret_body: bool = False
    ) -> Reply:
        """Follow redirects. Only the scheme, host and port of `home` get what is secret."""
        for _ in range(_REDIRECTS):
            if parse_origin(request.url) != parse_origin(home):
                reply = self._send(replace(request, body=None) if secret_body else request)
            else:
                login = {"Authorization": authorization} if authorization else {}
                reply = self._send(replace(request, headers={**request.headers, **login}))
            if reply.status not in (301, 302, 303, 307, 308) or "Location" not in reply.headers:
                break
            request = replace(request, url=urljoin(request.url, reply.headers["Location"]))
        return reply

    def _send(self, request: _Request) -> Reply:
        response = self._connections.open_pool(request.url).request(
            request.method,
            request.url,
            body=request.body() if callable(request.body) else request.body,
            headers={"User-Agent": f"jaxstack/{__version__}", **request.headers},
            timeout=request.limits.silence,
            retries=False,
            redirect=False,
            preload_content=False,
            decode_content=False,
        )
        content = bytearray()
        try:
            while piece := response.read(PIECE):
                parallel.checkpoint()
                (request.sink if request.sink and response.status == 200 else content.extend)(piece)
                if len(content) > _LONGEST_REPLY:
                    raise ValueError(f"its reply is longer than {_LONGEST_REPLY >> 20} MiB")
        except BaseException:
            response.close()
            raise
        finally:
            response.release_conn()
        return Reply(request.url, response.status, response.headers, bytes(content))


def with_query(url: str, **query: object) -> str:
    return f"{url}{'&' if '?' in url else '?'}{urlencode(query, doseq=True)}"
