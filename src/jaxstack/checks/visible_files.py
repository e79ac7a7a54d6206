"""Which of a workload's copied files jax-doctor can see, and so whether an edit can change its results.

It sees the system, and whatever the system or a variable points to: the import path, the folders that .pth
files and the dynamic linker name, and the targets of links. The working folder is not on its import path.
"""

import json
import posixpath
import re
from collections.abc import Iterable, Sequence

from jaxstack.cache import key_of
from jaxstack.engines import filelayers
from jaxstack.oci.model import Image
from jaxstack.oci.store import Store
from jaxstack.oci.tarheader import normalize
from jaxstack.source.files import File

_SYSTEM = re.compile(r"(bin|boot|dev|etc|home|lib\w*|opt|proc|root|run|sbin|sys|tmp|usr(?!/src/)|var)(/|$)")
_ABSOLUTE = re.compile(r"(?<![\w.])/[^\s:;,='\"]*")
_PROBE = """
import glob, json, os, site, sys
paths, texts, links = [*filter(None, sys.path), site.getusersitepackages()], [], {}
files = ["/etc/ld.so.conf", "/etc/ld.so.preload", *glob.glob("/etc/ld.so.conf.d/*")]
for folder in list(paths):
    for pattern in ("*.pth", "__editable__*", "_editable*", "*customize.py"):
        files += glob.glob(os.path.join(glob.escape(folder), pattern))
for file in filter(os.path.isfile, files):
    with open(file, errors="replace") as opened:
        texts.append(opened.read(1 << 20))
    if file.endswith(".pth"):
        paths += [os.path.join(os.path.dirname(file), line) for line in texts[-1].splitlines()]
pending = ["/"]
while pending:
    for entry in os.scandir(pending.pop()):
        if entry.is_symlink():
            links[entry.path] = os.path.realpath(entry.path)
        elif entry.is_dir() and entry.path not in ("/proc", "/sys", "/dev") and os.access(entry, 5):
            pending.append(entry.path)
print("\\n" + json.dumps([paths, texts, links]))
"""


def key(image: Image, copied: Sequence[File], watched: Sequence[str] | None) -> str:
    """A hash of all that the doctor sees. With `watched` None, it is taken to see every file."""
    settings = {name: value for name, value in image.settings.items() if name != "Labels"}
    if watched is None:
        return key_of(image.arch, settings, [layer.diff_id for layer in image.layers])
    # Whatever a `run` step took from the copied files is in that step's own layer.
    others = [layer.diff_id for layer in image.layers if not filelayers.is_copied(layer)]
    visible = sorted(file.identity for file in _select_visible(copied, watched))
    return key_of(image.arch, settings, others, visible)


def can_hide_files(image: Image) -> bool:
    """False if nothing is copied, or if Docker made the layers, so that the copies cannot be told apart."""
    return any(map(filelayers.is_copied, image.layers))


def find_watched(
    store: Store, image: Image, copied: Sequence[File], preferred: str | None
) -> list[str] | None:
    """The paths outside the system that the image points to. None if the image could not tell."""
    from jaxstack import runtime

    outcome = runtime.run(store, image, runtime.Job(["python", "-c", _PROBE], timeout=120), preferred)
    try:
        paths, texts, links = json.loads(outcome.stdout.splitlines()[-1])
    except (ValueError, IndexError):
        return None
    own = {f"/{file.path}" for file in copied if file.link}
    paths += [path for link, target in links.items() if link not in own for path in (link, target)]
    for name, value in image.env.items():
        texts.append(value)
        # An empty or relative entry means the working folder.
        if value and name.endswith(("PATH", "PRELOAD")):
            paths += value.split(":")
    paths += [path for text in texts for path in _ABSOLUTE.findall(text)]
    relative = {normalize(posixpath.join(image.workdir, path)) for path in paths}
    return sorted(path for path in relative if not _SYSTEM.match(path))


def _select_visible(copied: Sequence[File], watched: Iterable[str]) -> list[File]:
    """A watched path counts as a prefix of names, as it may have been cut at a space."""
    starts = set(watched)
    links = {
        file.path: normalize(posixpath.join("/", file.path, "..", file.link)) for file in copied if file.link
    }
    while followed := [
        path
        for path in links
        if _SYSTEM.match(path)
        or any(path.startswith(start) or start.startswith(f"{path}/") for start in starts)
    ]:
        starts |= {*followed, *(links.pop(path) for path in followed)}
    prefixes = tuple(starts)
    return [file for file in copied if file.path.startswith(prefixes) or _SYSTEM.match(file.path)]
