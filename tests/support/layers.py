"""Layers as other tools might write them."""

import io
import tarfile

from jaxstack.oci.writer import compress_tar


def layer(store, *entries):
    """Each entry is a name and its content, or a name, a link's type and its target."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, *rest in entries:
            info = tarfile.TarInfo(name)
            info.mode = 0o4755
            if len(rest) == 2:
                info.type, info.linkname = rest
            else:
                info.size = len(rest[0])
            archive.addfile(info, io.BytesIO(rest[0]))
    buffer.seek(0)
    return compress_tar(store, "gzip", buffer)
