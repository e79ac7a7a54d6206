"""A repository's login from Docker's settings, or from Podman's."""

import base64
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from jaxstack.host import process
from jaxstack.oci import refusals

DOCKER_HUB = "index.docker.io"
Settings = dict[str, Any]


@dataclass(frozen=True)
class Login:
    """All of it is empty for an anonymous user."""

    basic: str = field(default="", repr=False)
    """USER:PASSWORD in base64."""
    identity_token: str = field(default="", repr=False)
    """An OAuth refresh token, such as Azure's."""
    registry_token: str = field(default="", repr=False)
    """A bearer token to send as it is."""
    stored_for: str = ""
    """The repository or namespace, unless it is the whole host's login."""

    @property
    def is_anonymous(self) -> bool:
        return not (self.basic or self.identity_token or self.registry_token)

    @property
    def header(self) -> str:
        return self.basic and f"Basic {self.basic}"

    def mask(self, text: str) -> str:
        for secret in filter(None, [self.basic, self.identity_token, self.registry_token]):
            text = text.replace(secret, "****")
        return text


def find(host: str, path: str) -> Login:
    """The login stored for the repository, or else for the nearest namespace above it, or else for its host.

    ValueError if the settings cannot be read, or their credential helper fails.
    """
    with _reading_settings() as settings:
        return find_for_repository(host, path) or _find_for_host(settings, host)


def find_for_repository(host: str, path: str) -> Login | None:
    """As `find`, but None in place of the host's login."""
    with _reading_settings() as settings:
        keys = [*_section(settings, "auths"), *_section(settings, "credHelpers")]
        stored = {_normalize(key): key for key in keys}
        while path:
            key = stored.get(_normalize(f"{host}/{path}"))
            if key and not (login := _read(settings, key)).is_anonymous:
                return replace(login, stored_for=key)
            path = path.rpartition("/")[0]
    return None


@contextmanager
def _reading_settings() -> Iterator[Settings]:
    file = next((file for file in _settings_files() if file.is_file()), None)
    try:
        yield json.loads((file and file.read_bytes().strip()) or b"{}")
    except (json.JSONDecodeError, AttributeError, TypeError, OSError) as error:
        raise ValueError(f"{file} or its credential helper's reply cannot be read: {error}") from None


def _find_for_host(settings: Settings, host: str) -> Login:
    server = f"https://{DOCKER_HUB}/v1/" if host == DOCKER_HUB else host
    if helper := _choose_helper(settings, server):
        return _ask_helper(helper, server)
    entries = _section(settings, "auths")
    # Older clients stored an address such as https://HOST/v1/. Any other path names someone's repository.
    aliases = (key for key in entries if _normalize(key) in (host, f"{host}/v1", f"{host}/v2"))
    return _parse_entry(entries.get(server) or next(filter(None, map(entries.get, aliases)), {}))


def _read(settings: Settings, key: str) -> Login:
    """The login under exactly this key. Its entry is empty if a helper keeps it."""
    login = _parse_entry(_section(settings, "auths").get(key) or {})
    if login.is_anonymous and (helper := _choose_helper(settings, key)):
        return _ask_helper(helper, key)
    return login


def _section(settings: Settings, name: str) -> Settings:
    return settings.get(name) or {}


def _normalize(key: str) -> str:
    host, slash, path = key.rpartition("://")[2].rstrip("/").partition("/")
    return (DOCKER_HUB if host == "docker.io" else host) + slash + path


def _choose_helper(settings: Settings, key: str) -> str | None:
    name = _section(settings, "credHelpers").get(key, settings.get("credsStore"))
    return f"docker-credential-{name}" if name else None


def _parse_entry(entry: Settings) -> Login:
    basic = entry.get("auth") or _basic(entry.get("username"), entry.get("password"))
    secrets = (basic, entry.get("identitytoken", ""), entry.get("registrytoken", ""))
    return Login(*("".join(secret.split()) for secret in secrets))


def _settings_files() -> list[Path]:
    """Docker's, then Podman's."""
    docker = Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker", "config.json")
    podman = {"REGISTRY_AUTH_FILE": "", "XDG_RUNTIME_DIR": "containers/auth.json"}
    return [docker, *(Path(os.environ[name], rest) for name, rest in podman.items() if os.environ.get(name))]


def _ask_helper(program: str, server: str) -> Login:
    if not shutil.which(program):
        raise ValueError(f"Docker's settings name the credential helper {program}, which is not on PATH")
    outcome = process.capture([program, "get"], stdin=server.encode(), timeout=refusals.SILENCE_SECONDS)
    if outcome.status is None:
        raise ValueError(f"{program} gave no answer in {refusals.SILENCE_SECONDS} s")
    if outcome.status != 0:
        if "credentials not found" in outcome.stdout:
            return Login()
        raise ValueError(f"{program} failed: {process.tail(outcome.stdout + outcome.stderr, 3)}")
    reply = json.loads(outcome.stdout)
    user, secret = reply.get("Username"), reply.get("Secret")
    return Login(identity_token=secret) if user == "<token>" else Login(_basic(user, secret))


def _basic(user: str | None, password: str | None) -> str:
    return base64.b64encode(f"{user}:{password}".encode()).decode() if user and password else ""
