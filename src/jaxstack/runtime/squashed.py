"""An image as one file for Slurm clusters: a SIF for Apptainer, a squashfs for enroot and pyxis."""

import json
import os
import shlex
import subprocess
import tarfile
from contextlib import suppress
from pathlib import Path

from jaxstack import conda
from jaxstack.host import process, progress
from jaxstack.oci import flatten
from jaxstack.oci.formats import EPOCH
from jaxstack.oci.model import Image
from jaxstack.oci.store import Store

_SIF_ARCH = {"amd64": 2, "arm64": 4}


def write_sqsh(store: Store, image: Image, path: Path) -> None:
    """`path` is a new file in a scratch folder."""
    # Every kernel with squashfs reads gzip.
    options = ["-tar", "-quiet", "-no-progress", "-exit-on-error", "-no-xattrs", "-Xcompression-level", "1"]
    options += ["-mkfs-time", str(EPOCH), "-root-time", str(EPOCH), "-root-mode", "755", "-all-root"]
    command: list[str | Path] = [conda.fetch_tool(store, "mksquashfs"), "-", path, *options]
    env = process.environment_without("SOURCE_DATE_EPOCH")  # mksquashfs refuses it beside -mkfs-time
    log = path.with_name("mksquashfs.log")
    with (
        progress.step("writing a squashfs"),
        log.open("wb") as output,
        process.start(command, stdin=subprocess.PIPE, stdout=output, stderr=output, env=env) as child,
    ):
        assert child.stdin
        with suppress(BrokenPipeError), child.stdin:
            flatten.write(image, child.stdin, _make_start_files(image), _make_readable)
        process.Outcome(child.wait(), "", log.read_text(errors="replace")).check("mksquashfs")


def write_sif(store: Store, image: Image, path: Path) -> None:
    """The same squashfs, as the one partition of a SIF. Nothing is unpacked, and no namespace is needed."""
    write_sqsh(store, image, partition := path.with_name("jaxstack.sqsh"))
    apptainer = conda.fetch_tool(store, "apptainer")
    primary_squashfs = ["--datatype=4", "--parttype=2", "--partfs=1", f"--partarch={_SIF_ARCH[image.arch]}"]
    process.run([apptainer, "sif", "new", path])
    process.run([apptainer, "sif", "add", *primary_squashfs, "--filename=jaxstack", path, partition])


def _make_readable(member: tarfile.TarInfo) -> None:
    """These runtimes run as whoever starts them, who must be able to read the files of the image's user."""
    if member.uid:
        member.mode |= member.mode >> 6 & 0o5


def _make_start_files(image: Image) -> dict[str, bytes]:
    """Neither runtime reads an OCI configuration. Each takes the variables and the command from files."""
    entrypoint, default = (shlex.join(image.settings.get(name) or ()) for name in ("Entrypoint", "Cmd"))
    enter = f"cd {shlex.quote(image.settings.get('WorkingDir') or '/')} || exit\n"
    start = f'[ $# -gt 0 ] || set -- {default}\nexec {entrypoint} "$@"\n'
    texts = {
        # For enroot, which strips one pair of quotes from each value.
        "etc/environment": "".join(f'{name}="{value}"\n' for name, value in image.env.items()),
        "etc/fstab": "",
        # pyxis skips the entry point with an `exec` in rc.local. The image's own would be a boot script.
        "etc/rc": f"{enter}if [ -s /etc/rc.local ]; then . /etc/rc.local; fi\n{start}",
        "etc/rc.local": "",
        # For Apptainer, which stays in the caller's folder, and gives these two scripts a special meaning.
        ".singularity.d/env/10-docker2singularity.sh": "".join(
            f"export {name}={shlex.quote(value)}\n" for name, value in image.env.items()
        ),
        ".singularity.d/env/99-base.sh": (
            'export LD_LIBRARY_PATH="${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}/.singularity.d/libs"\n'
        ),
        ".singularity.d/libs/.keep": "",  # `--nv` mounts the driver here
        ".singularity.d/labels.json": json.dumps(image.labels),
        ".singularity.d/runscript": f"#!/bin/sh\n{enter if entrypoint else ''}{start}",
        "etc/hosts": "",
        "etc/resolv.conf": "",
    }
    return {path: os.fsencode(text) for path, text in texts.items()}
