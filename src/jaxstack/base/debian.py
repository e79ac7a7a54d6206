"""Debian's files: a fresh system from mmdebstrap, and further packages as a layer on any base."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from jaxstack import runtime
from jaxstack.errors import InputError, JaxstackError
from jaxstack.host import process, progress, shipped
from jaxstack.host.platforms import Platform
from jaxstack.oci.model import EPOCH, Image, Layer
from jaxstack.oci.store import Store
from jaxstack.oci.writer import new_layer
from jaxstack.runtime import bubblewrap, docker, emulation
from jaxstack.runtime.job import Job, proxies

_JOBS = shipped.TEMPLATES / "jobs"
_FROM_THE_HOST = ("etc/hostname", "etc/resolv.conf")
# These record the order of installation, in which mmdebstrap's versions differ.
_BOOKKEEPING = (
    "var/cache/debconf/config.dat-old",
    "var/cache/debconf/templates.dat-old",
    "var/cache/debconf/tmp.ci",
    "var/lib/apt/extended_states",
    "var/lib/dpkg/status-old",
)
_OPTIONS = (
    "--variant=apt",
    "--format=tar",
    # Mounting needs privileges that a container lacks, and the emulation check needs one more program.
    "--skip=chroot/mount,check/qemu",
    "--dpkgopt=force-unsafe-io",  # no fsync after each file, as in Docker's own Debian images
    "--dpkgopt=path-exclude=/usr/share/doc/*",
    "--dpkgopt=path-include=/usr/share/doc/*/copyright",
    "--dpkgopt=path-exclude=/usr/share/info/*",
    "--dpkgopt=path-exclude=/usr/share/locale/*/LC_MESSAGES/*.mo",
    "--dpkgopt=path-exclude=/usr/share/man/*/*.gz",
)
_NO_SERVICES = b"#!/bin/sh\n# Installing a package starts no service in a container.\nexit 101\n"
_NO_DEB_CACHE = b'DPkg::Post-Invoke { "rm -f /var/cache/apt/archives/*.deb || true"; };\n'


def bootstrap(store: Store, suite: str, platform: Platform, packages: Sequence[str]) -> Layer:
    arguments = [*_OPTIONS, f"--architectures={platform.arch}", f"--include={','.join(packages)}", suite, "-"]
    with progress.step(f"making a Debian {suite} base"), store.cache.scratch() as scratch:
        with _mmdebstrap(store, suite, platform) as command:
            _check("mmdebstrap", process.capture([*command, *arguments], stdout=scratch / "tar"))
        with (scratch / "tar").open("rb") as tar, new_layer(store, "gzip", f"Debian {suite}") as layer:
            layer.add_archive(tar, without=_FROM_THE_HOST + _BOOKKEEPING)
            layer.add_file("usr/sbin/policy-rc.d", _NO_SERVICES, 0o755)
            layer.add_file("etc/apt/apt.conf.d/no-deb-cache", _NO_DEB_CACHE)
            return layer.finish()


@contextmanager
def _mmdebstrap(store: Store, suite: str, platform: Platform) -> Iterator[list[str]]:
    epoch = f"SOURCE_DATE_EPOCH={EPOCH}"
    if shutil.which("mmdebstrap") and bubblewrap.has_many_users():
        mode = "root" if os.geteuid() == 0 else "unshare"
        # The script gets SIGTERM however this process ends, and outlives a SIGKILL to this process group.
        guarded = ["setpriv", "--pdeathsig", "TERM", "setsid", "bash", str(_JOBS / "mmdebstrap.sh")]
        yield [*emulation.prefix(store.cache, platform.arch), "env", epoch, *guarded, f"--mode={mode}"]
        return
    if not docker.is_available():
        raise JaxstackError(
            "making a Debian base needs mmdebstrap (as root, or with subordinate IDs), or Docker. Run "
            "`sudo apt-get install bubblewrap mmdebstrap uidmap`, start Docker, or set `base: {image: ...}`."
        )
    install = "apt-get update && apt-get install -y --no-install-recommends mmdebstrap"
    script = f'({install}) >&2 && {epoch} exec mmdebstrap --mode=root "$@"'
    job = Job(["sh", "-c", script, "sh"], env=proxies(), network=True)
    with (
        docker.daemon() as client,
        docker.container(client, f"debian:{suite}-slim", platform.arch, job) as line,
    ):
        yield line


def install(store: Store, image: Image, packages: Sequence[str]) -> Layer:
    """What `apt-get install` changes in the image."""
    script = (shipped.TEMPLATES / "jobs/apt.sh").read_text()
    env = {**proxies(), "SOURCE_DATE_EPOCH": str(EPOCH)}
    job = Job(["bash", "-c", script, "apt.sh", *packages], env=env, network=True, owners=True)
    with progress.step(f"installing {', '.join(packages)}"), store.cache.scratch() as scratch:
        _check("apt-get", runtime.run(store, image, job, stdout=scratch / "tar"))
        with (
            (scratch / "tar").open("rb") as tar,
            new_layer(store, "gzip", f"apt: {' '.join(packages)}") as layer,
        ):
            layer.add_archive(tar)
            return layer.finish()


def _check(tool: str, outcome: process.Outcome) -> None:
    for line in outcome.stderr.splitlines() if outcome.status else ():
        if "Unable to locate package" in line or "has no installation candidate" in line:
            raise InputError(
                f"`apt` names a package that the base's Debian lacks. {line.removeprefix('E: ')}."
            )
    outcome.check(tool)
