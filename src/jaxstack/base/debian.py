"""Debian's files: a fresh system from mmdebstrap, and further packages as a layer on any base."""

import os
import shutil
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from jaxstack import runtime
from jaxstack.base import changes, seed
from jaxstack.errors import InputError, JaxstackError
from jaxstack.host import process, progress, shipped
from jaxstack.host.platforms import Platform
from jaxstack.oci.formats import EPOCH
from jaxstack.oci.layer import Layer
from jaxstack.oci.model import Image
from jaxstack.oci.store import Store
from jaxstack.oci.writer import new_layer
from jaxstack.runtime import docker, emulation, namespaces
from jaxstack.runtime.job import Job, read_proxies

_JOBS = shipped.TEMPLATES / "jobs"
_FROM_THE_HOST = ("etc/hostname", "etc/resolv.conf", "etc/apt/apt.conf.d/99mmdebstrap")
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
_INSTALL = """
export DEBIAN_FRONTEND=noninteractive LC_ALL=C
apt-get update --error-on=any
apt-get install -y --no-install-recommends "$@"
"""
_NOT_KEPT = r"tmp|run|var/(cache/(apt|ldconfig)|lib/apt/lists|log/(apt|[^/]*\.log))"
_NO_SERVICES = b"#!/bin/sh\n# Installing a package starts no service in a container.\nexit 101\n"
_NO_DEB_CACHE = b'DPkg::Post-Invoke { "rm -f /var/cache/apt/archives/*.deb || true"; };\n'


def bootstrap(store: Store, suite: str, platform: Platform, packages: Sequence[str]) -> Layer:
    arguments = [*_OPTIONS, f"--architectures={platform.arch}", f"--include={','.join(packages)}", suite, "-"]
    with progress.step(f"making a Debian {suite} base"), store.scratch() as scratch:
        _check("mmdebstrap", _run_mmdebstrap(store, suite, platform, arguments, scratch / "tar"))
        with (scratch / "tar").open("rb") as tar, new_layer(store, "gzip", f"Debian {suite}") as layer:
            layer.add_archive(tar, without=_FROM_THE_HOST + _BOOKKEEPING)
            layer.add_file("usr/sbin/policy-rc.d", _NO_SERVICES, 0o755)
            layer.add_file("etc/apt/apt.conf.d/no-deb-cache", _NO_DEB_CACHE)
            return layer.finish()


def _run_mmdebstrap(
    store: Store, suite: str, platform: Platform, arguments: list[str], tar: Path
) -> process.Outcome:
    """Run the host's mmdebstrap, or else one in Docker, or else one in the sandbox."""
    epoch = f"SOURCE_DATE_EPOCH={EPOCH}"
    if shutil.which("mmdebstrap") and namespaces.has_many_users():
        mode = "--mode=root" if os.geteuid() == 0 else "--mode=unshare"
        # The script gets SIGTERM however this process ends, and outlives a SIGKILL to this process group.
        guarded = ["setpriv", "--pdeathsig", "TERM", "setsid", "bash", str(_JOBS / "mmdebstrap.sh")]
        emulator = emulation.prepare(store, platform.arch)
        return process.capture([*emulator, "env", epoch, *guarded, mode, *arguments], stdout=tar)
    install = "apt-get update && apt-get install -y --no-install-recommends mmdebstrap"
    script = f'(command -v mmdebstrap || ({install})) >&2 && {epoch} exec mmdebstrap --mode=root "$@"'
    if runtime.choose(owners=True) == "docker":
        job = Job(["sh", "-c", script, "sh", *arguments], env=read_proxies(), network=True)
        with (
            docker.daemon() as client,
            docker.container(client, seed.reference(suite), platform.arch, job) as line,
        ):
            return process.capture(line, stdout=tar)
    if emulation.prepare(store, platform.arch):
        raise JaxstackError(
            f"making a {platform} base here needs mmdebstrap. Run `apt-get install mmdebstrap`."
        )
    job = Job(
        ["sh", "-c", script, "sh", '--aptopt=APT::Sandbox::User "root"', *arguments],
        env=read_proxies(),
        network=True,
    )
    return runtime.run_to_tar(store, seed.make_image(store, suite), job, tar, top=r"/tmp/mmdebstrap\.[^/]*")


def install(store: Store, image: Image, packages: Sequence[str]) -> Layer:
    """What `apt-get install` changes in the image."""
    job = changes.make_job(["bash", "-ec", _INSTALL, "apt", *packages], skipped=_NOT_KEPT)
    with progress.step(f"installing {', '.join(packages)}"):
        return changes.capture(store, image, job, partial(_check, "apt-get"), f"apt: {' '.join(packages)}")


def _check(tool: str, outcome: process.Outcome) -> None:
    for line in outcome.stderr.splitlines() if outcome.status else ():
        if "Unable to locate package" in line or "has no installation candidate" in line:
            raise InputError(
                f"`apt` names a package that the base's Debian lacks. {line.removeprefix('E: ')}."
            )
    outcome.check(tool)
