"""Signatures by cosign, with a key of the user's. No transparency log or other outside service is called."""

import os
from base64 import b64decode
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from jaxstack import conda
from jaxstack.cache import Cache, key_of
from jaxstack.errors import InputError
from jaxstack.host import process, progress
from jaxstack.oci import certificates, logins


@dataclass(frozen=True)
class Signer:
    cache: Cache
    cosign: Path
    key: str
    """A file, `env://NAME` or a key management service's URI."""
    public_key: str

    @classmethod
    def open(cls, cache: Cache, key: str) -> Self:
        """Fails before anything is pushed if the key cannot be used."""
        if "\n" in key:
            raise InputError(
                "--sign takes a key's file or URI, not its text. For a variable, write env://NAME."
            )
        cosign = conda.fetch_tool(cache, "cosign")
        try:
            return cls(cache, cosign, key, process.run([cosign, "public-key", "--key", key]))
        except process.ToolError as error:
            raise InputError(
                f"cosign cannot use the key {key}: {process.tail(error.output, 1)}\n"
                "`cosign generate-key-pair` makes one, and COSIGN_PASSWORD holds its password."
            ) from None

    @property
    def fingerprint(self) -> str:
        return key_of(self.public_key)

    def sign(self, reference: str) -> None:
        """Unless this key has signed it already."""
        if not self.has_signed(reference):
            offline = ["--use-signing-config=false", "--tlog-upload=false"]
            with progress.step("signing"):
                self._run(["sign", "--yes", "--key", self.key, *offline], reference)

    def has_signed(self, reference: str) -> bool:
        with self.cache.scratch() as scratch:
            (public := scratch / "key.pub").write_text(self.public_key)
            try:
                self._run(["verify", "--key", str(public), "--insecure-ignore-tlog"], reference)
            except process.ToolError:
                return False
        return True

    def _run(self, arguments: list[str], reference: str) -> None:
        """cosign reads neither certs.d nor the login of a namespace, so it is given them."""
        host, _, path = reference.partition("@")[0].partition("/")
        found, env = certificates.find(host), dict(os.environ)
        if found.client:
            arguments += [
                f"--registry-client-cert={found.client[0]}",
                f"--registry-client-key={found.client[1]}",
            ]
        try:
            login = logins.find_for_repository(host, path)
            if login and login.basic:
                user, _, password = b64decode(login.basic).decode().partition(":")
                env |= {"COSIGN_REGISTRY_USERNAME": user, "COSIGN_REGISTRY_PASSWORD": password}
        except ValueError as error:
            raise InputError(f"the login for {host}/{path} cannot be used: {error}") from None
        with self.cache.scratch() as trusted:
            # --registry-cacert would replace the system's authorities, and this list cannot hold HOST:PORT.
            if found.authorities:
                (trusted / "ca.pem").write_bytes(b"\n".join(map(Path.read_bytes, found.authorities)))
                env["SSL_CERT_DIR"] = f"{env.get('SSL_CERT_DIR') or '/etc/ssl/certs'}:{trusted}"
            process.run([self.cosign, *arguments, reference], env=env)
