"""Signatures by cosign, with a key of the user's. No transparency log or other outside service is called."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from jaxstack import conda
from jaxstack.cache import Cache, key_of
from jaxstack.errors import InputError
from jaxstack.host import process, progress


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
        cosign = conda.tool(cache, "cosign")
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
                process.run([self.cosign, "sign", "--yes", "--key", self.key, *offline, reference])

    def has_signed(self, reference: str) -> bool:
        with self.cache.scratch() as scratch:
            (public := scratch / "key.pub").write_text(self.public_key)
            try:
                process.run([self.cosign, "verify", "--key", public, "--insecure-ignore-tlog", reference])
            except process.ToolError:
                return False
        return True
