"""Why a request to a registry failed, whether to try again, and what the user can do."""

import re
import time
from collections import Counter
from collections.abc import Callable
from enum import Enum, auto
from typing import TypeVar

from jaxstack.errors import JaxstackError, redact
from jaxstack.host import parallel, process, progress
from jaxstack.oci import names

T = TypeVar("T")


class Cause(Enum):
    IMMUTABLE = auto()
    LOGIN = auto()
    ROLE = auto()
    ABSENT = auto()
    DAMAGED = auto()
    UNTRUSTED = auto()
    UNREACHABLE = auto()
    PASSING = auto()
    SILENT = auto()
    OTHER = auto()


# A failure's text holds the distribution specification's error code, or else the reply's status.
_SIGNS = {
    Cause.IMMUTABLE: r"(?i:tag immutability|tag is immutable|repository is immutable|as immutable)",
    # Artifact Registry answers a request that has no login with 403.
    Cause.LOGIN: r"UNAUTHORIZED:|status code 401|Unauthenticated request|error getting credentials"
    r"|config\.json",
    Cause.ROLE: r"DENIED:|status code 403",
    Cause.ABSENT: r"NAME_UNKNOWN:|MANIFEST_UNKNOWN:|NOT_FOUND:|status code 404",
    Cause.DAMAGED: r"DIGEST_INVALID:|SIZE_INVALID:|ContentLength=",
    Cause.UNTRUSTED: r"x509: ",
    Cause.UNREACHABLE: r"dial tcp|proxyconnect",
    Cause.PASSING: r"TOOMANYREQUESTS:|UNAVAILABLE:|\bUNKNOWN:|BLOB_UPLOAD_\w+:|status code (408|429|5\d\d)"
    r"|\bEOF\b|connection reset|broken pipe|closed \w+ connection|timeout|http2: |stream error",
}

SILENCE_SECONDS = 120
"""A request or a transfer fails when nothing has moved for this long, however long it takes in all."""
WAITS = {Cause.UNREACHABLE: (1, 2), Cause.PASSING: (0, 0, 1, 2, 4, 8, 15, 30)}
"""Seconds before each new try. The longest series outlasts a quota that is counted by the minute."""


class RegistryError(JaxstackError):
    def __init__(self, reference: str, output: str, *, writing: bool, cause: Cause | None = None) -> None:
        self.reference = reference
        self.said = process.tail(redact(output).rpartition("Error: ")[2], 5)
        matching = (cause for cause, sign in _SIGNS.items() if re.search(sign, self.said))
        self.cause = cause or next(matching, Cause.OTHER)
        action = "write to" if writing else "read"
        super().__init__(
            f"cannot {action} {reference}: {self.said}\n{_advice(self.cause, reference, writing)}".strip()
        )


def silence(reference: str, *, writing: bool, seconds: float | None = None) -> RegistryError:
    said = f"no answer in {seconds or SILENCE_SECONDS} s"
    return RegistryError(reference, said, writing=writing, cause=Cause.SILENT)


def retrying(work: Callable[[], T]) -> T:
    """Do `work`, and again while it fails in a way that may not last."""
    tries: Counter[Cause] = Counter()
    while True:
        try:
            return work()
        except RegistryError as error:
            if not (waits := WAITS.get(error.cause, ())[tries[error.cause] :]):
                raise
            tries[error.cause] += 1
            if waits[0]:
                progress.say(
                    f"  {error.reference.partition('/')[0]} is failing; trying again in {waits[0]} s"
                )
            for _ in range(10 * waits[0]):
                parallel.checkpoint()
                time.sleep(0.1)


def _advice(cause: Cause, reference: str, writing: bool) -> str:
    host = names.host_of(reference) or "docker.io"
    google = host.endswith((".pkg.dev", "gcr.io"))
    login = f"gcloud auth login && gcloud auth configure-docker {host}" if google else f"docker login {host}"
    role = "roles/artifactregistry.writer" if writing else "roles/artifactregistry.reader"
    return {
        Cause.IMMUTABLE: "This repository's tags cannot move. Set `moving_tags: false` in the matrix.",
        Cause.LOGIN: f"The login for {host} is missing, wrong or expired. Run `{login}`.",
        Cause.ROLE: f"The account that is logged in to {host} lacks {'push' if writing else 'pull'} "
        f"permission on this repository. In Artifact Registry, grant it {role}. "
        f"If none is logged in, run `{login}`.",
        Cause.ABSENT: "Check the name. In Artifact Registry it is HOST/PROJECT/REPOSITORY/IMAGE, and "
        "`gcloud artifacts repositories create` makes the repository.",
        Cause.UNTRUSTED: f"Name the certificate authority of {host} in SSL_CERT_FILE.",
        Cause.UNREACHABLE: f"Check the name {host}, the network and HTTPS_PROXY.",
        Cause.SILENT: "Check the network and HTTPS_PROXY, then run the command again.",
        Cause.PASSING: f"{host} kept failing. Run the command again: what has arrived is not sent twice.",
    }.get(cause, "")
