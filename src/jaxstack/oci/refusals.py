"""Why a request to a registry failed, whether to try again, and what the user can do."""

import math
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import TypeVar

from jaxstack.errors import JaxstackError, redact
from jaxstack.host import parallel, progress
from jaxstack.oci import names

T = TypeVar("T")


class Cause(Enum):
    IMMUTABLE = auto()
    LOGIN = auto()
    ROLE = auto()
    ABSENT = auto()
    DAMAGED = auto()
    INCOMPLETE = auto()
    UNTRUSTED = auto()
    UNREACHABLE = auto()
    TRANSIENT = auto()
    SILENT = auto()
    OTHER = auto()


SILENCE_SECONDS = 120
"""A request or a transfer fails when nothing has moved for this long, however long it takes in all."""
WAITS = {
    Cause.UNREACHABLE: (1, 2),
    # Docker's registry loses sight of a blob for a moment when another machine uploads it too.
    Cause.INCOMPLETE: (0, 0, 1, 2),
    Cause.TRANSIENT: (0, 0, 1, 2, 4, 8, 15, 30),
}
"""Seconds before each new try. The longest series outlasts a quota that is counted by the minute."""


@dataclass(frozen=True)
class Limits:
    """How long a caller waits for a registry, in seconds. The defaults suit one that needs it."""

    greeting: float = field(default_factory=lambda: SILENCE_SECONDS)
    """For the first answer, which needs no login, with the look-up of the host."""
    silence: float = field(default_factory=lambda: SILENCE_SECONDS)
    waits: Mapping[Cause, Sequence[int]] = field(default_factory=lambda: WAITS)
    waiting: float = 600
    """For all of one request's waits together, those that the registry asks for included."""


class RegistryError(JaxstackError):
    def __init__(self, name: str, said: str, cause: Cause, *, writing: bool, retry_after: float = 0) -> None:
        self.name, self.said, self.cause, self.retry_after = name, redact(said), cause, retry_after
        action = "write to" if writing else "read"
        super().__init__(f"cannot {action} {name}: {self.said}\n{_advice(cause, name, writing)}".strip())


def retry(work: Callable[[], T], limits: Limits) -> T:
    """Do `work`, and again while it fails in a way that may not last."""
    tries: Counter[Cause] = Counter()
    waited = 0
    while True:
        try:
            return work()
        except RegistryError as error:
            if not (waits := limits.waits.get(error.cause, ())[tries[error.cause] :]):
                raise
            seconds = max(waits[0], math.ceil(error.retry_after))
            if (waited := waited + seconds) > limits.waiting:
                raise
            tries[error.cause] += 1
            if seconds:
                state = "busy" if error.retry_after else "failing"
                progress.say(f"  {error.name.partition('/')[0]} is {state}; trying again in {seconds} s")
            pause(seconds)


def pause(seconds: float) -> None:
    """Sleep, unless the work is abandoned meanwhile."""
    end = time.monotonic() + seconds
    while (left := end - time.monotonic()) > 0:
        parallel.checkpoint()
        time.sleep(min(left, 0.1))


def _advice(cause: Cause, name: str, writing: bool) -> str:
    host = names.host_of(name) or "docker.io"
    google = host.endswith((".pkg.dev", "gcr.io"))
    login = f"gcloud auth login && gcloud auth configure-docker {host}" if google else f"docker login {host}"
    role = "roles/artifactregistry.writer" if writing else "roles/artifactregistry.reader"
    return {
        Cause.IMMUTABLE: "The tag exists, and this repository does not let it move. If it is a stack's "
        "moving tag, set `moving_tags: false` in the matrix.",
        Cause.LOGIN: f"The login for {host} is missing, wrong or expired. Run `{login}`.",
        Cause.ROLE: f"If the login has expired, run `{login}`. Otherwise the account may lack "
        f"{'push' if writing else 'pull'} permission on this repository: in Artifact Registry, {role}.",
        Cause.ABSENT: "Check the name. In Artifact Registry it is HOST/PROJECT/REPOSITORY/IMAGE, and "
        "`gcloud artifacts repositories create` makes the repository.",
        Cause.INCOMPLETE: "A blob was deleted during the push. Run the command again.",
        Cause.UNTRUSTED: f"Save the certificate of its authority as ~/.docker/certs.d/{host}/ca.crt, or for "
        f"all users as /etc/docker/certs.d/{host}/ca.crt.",
        Cause.UNREACHABLE: f"Check the name {host}, the network, HTTPS_PROXY and NO_PROXY.",
        Cause.SILENT: "Check the network and HTTPS_PROXY, then run the command again.",
        Cause.TRANSIENT: f"{host} kept failing. Run the command again: what has arrived is not sent twice.",
    }.get(cause, "")
