"""A registry's login from Docker's settings, looked up in the order that Docker and crane use."""

import base64
import json
import os
import shutil
from dataclasses import dataclass, field
from pathlib import Path

from jaxstack.host import process
from jaxstack.oci import refusals

DOCKER_HUB = "index.docker.io"


@dataclass(frozen=True)
class Login:
    """All of it is empty for an anonymous user."""

    basic: str = field(default="", repr=False)
    """USER:PASSWORD in base64."""
    identity_token: str = field(default="", repr=False)
    """An OAuth refresh token, such as Azure's."""
    registry_token: str = field(default="", repr=False)
    """A bearer token to send as it is."""


def of(host: str) -> Login:
    """ValueError if the settings cannot be read, or their credential helper fails."""
    if not (path := next((path for path in _settings_files() if path.is_file()), None)):
        return Login()
    try:
        settings = json.loads(path.read_bytes().strip() or b"{}")
        server = f"https://{DOCKER_HUB}/v1/" if host == DOCKER_HUB else host
        if helper := (settings.get("credHelpers") or {}).get(server, settings.get("credsStore")):
            return _from_helper(f"docker-credential-{helper}", server)
        entries = settings.get("auths") or {}
        # Older clients stored an address such as https://HOST/v1/.
        by_host = {name.rpartition("://")[2].partition("/")[0]: entry for name, entry in entries.items()}
        entry = entries.get(server) or by_host.get(host) or {}
        basic = entry.get("auth") or _basic(entry.get("username"), entry.get("password"))
        return Login("".join(basic.split()), entry.get("identitytoken", ""), entry.get("registrytoken", ""))
    except (json.JSONDecodeError, AttributeError, TypeError, OSError) as error:
        raise ValueError(f"{path} or its credential helper's reply cannot be read: {error}") from None


def _settings_files() -> list[Path]:
    """Docker's, then Podman's."""
    docker = Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker", "config.json")
    podman = {"REGISTRY_AUTH_FILE": "", "XDG_RUNTIME_DIR": "containers/auth.json"}
    return [docker, *(Path(os.environ[name], rest) for name, rest in podman.items() if os.environ.get(name))]


def _from_helper(program: str, server: str) -> Login:
    if not shutil.which(program):
        raise ValueError(f"Docker's settings name the credential helper {program}, which is not on PATH")
    outcome = process.capture([program, "get"], stdin=server.encode(), timeout=refusals.SILENCE_SECONDS)
    if outcome.status != 0:
        if "credentials not found" in outcome.stdout:
            return Login()
        raise ValueError(f"{program} failed: {process.tail(outcome.stdout + outcome.stderr, 3)}")
    reply = json.loads(outcome.stdout)
    user, secret = reply.get("Username"), reply.get("Secret")
    return Login(identity_token=secret) if user == "<token>" else Login(_basic(user, secret))


def _basic(user: str | None, password: str | None) -> str:
    return base64.b64encode(f"{user}:{password}".encode()).decode() if user and password else ""
