"""The files of the packages in an image, by each package's RECORD."""

import csv
import posixpath
import re
from collections.abc import Collection, Iterator

from packaging.utils import canonicalize_name

from jaxstack.cache import key_of
from jaxstack.oci import tarreader
from jaxstack.oci.layer import Layer, fetch_all
from jaxstack.oci.model import Image

_RECORD = re.compile(r"(opt/venv/lib/[^/]+/site-packages)/([^/-]+)-[^/]+\.dist-info/RECORD")
_BY_INSTALLERS = re.compile(r"\.pyc$|\.dist-info/(INSTALLER|REQUESTED|RECORD|direct_url\.json)$")


def list_files(layers: Collection[Layer]) -> Iterator[tuple[str, dict[str, str]]]:
    """Each package's name, and the hashes of its files by their paths."""
    fetch_all(layers)
    for layer in layers:
        with layer.open_tar() as archive:
            for member in tarreader.entries(archive):
                if match := _RECORD.fullmatch(posixpath.normpath(member.name)):
                    rows = filter(None, csv.reader(b"".join(member.content).decode().splitlines()))
                    files = {posixpath.normpath(f"{match[1]}/{row[0]}"): "".join(row[1:2]) for row in rows}
                    yield canonicalize_name(match[2]), files


def hash_files(image: Image, names: Collection[str]) -> dict[str, str]:
    """For each of these packages, a hash of the files that its wheel gave."""
    hashes = dict.fromkeys(names, "")
    layers = [layer for layer in image.layers if any(name in (layer.packages or names) for name in names)]
    for name, files in list_files(layers):
        if name in hashes:
            hashes[name] = key_of(
                {path: each for path, each in files.items() if not _BY_INSTALLERS.search(path)}
            )
    return hashes
