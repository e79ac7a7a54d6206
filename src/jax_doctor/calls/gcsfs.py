"""Preparing to open a gs:// path."""

from __future__ import annotations

import fsspec
import gcsfs
from etils import epath

from jax_doctor.calls import expect

NEEDS = ("gcsfs", "etils.epath")


def file_system() -> None:
    path = epath.Path("gs://bucket") / "checkpoints"
    # Any other token would send gcsfs to the metadata server for credentials.
    found, name = fsspec.core.url_to_fs(str(path), token="anon")
    expect(isinstance(found, gcsfs.GCSFileSystem), f"fsspec opens gs:// paths with {type(found)}")
    expect(name == "bucket/checkpoints", f"{path} is read as {name}")
