"""What crane's last words mean: why a registry said no, whether to try again, and what to do."""

import re
from enum import Enum, auto

from jaxstack.errors import JaxstackError, redact
from jaxstack.host import process
from jaxstack.oci import names


class Cause(Enum):
    IMMUTABLE = auto()
    LOGIN = auto()
    ROLE = auto()
    ABSENT = auto()
    DAMAGED = auto()
    UNTRUSTED = auto()
    UNREACHABLE = auto()
    PASSING = auto()
    OTHER = auto()


# crane prints the distribution specification's error code if the reply has one, and otherwise the status.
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
    r"|\bEOF\b|connection reset|broken pipe|closed \w+ connection|timeout|http2: |stream error"
    # When a token expires just before a blob is sent, crane renews it but sends a file that it has closed.
    r"|file already closed",
}

WAITS = {Cause.LOGIN: (0, 0), Cause.UNREACHABLE: (1, 2), Cause.PASSING: (0, 2, 5, 15, 30)}
"""Seconds before each new try. A new crane reads the login afresh, which is how an expired one is renewed.
The longest series outlasts a quota that is counted by the minute."""


class RegistryError(JaxstackError):
    def __init__(self, reference: str, output: str, *, writing: bool) -> None:
        self.output = redact(output)
        said = process.tail(self.output.rpartition("Error: ")[2], 5)
        self.cause = next((cause for cause, sign in _SIGNS.items() if re.search(sign, said)), Cause.OTHER)
        action = "write to" if writing else "read"
        super().__init__(
            f"cannot {action} {reference}: {said}\n{_advice(self.cause, reference, writing)}".strip()
        )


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
        Cause.PASSING: f"{host} kept failing. Run the command again: what has arrived is not sent twice.",
    }.get(cause, "")
