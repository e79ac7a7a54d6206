"""What a command changes in an image, as a layer."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from jaxstack import runtime
from jaxstack.host import shipped
from jaxstack.oci.formats import EPOCH
from jaxstack.oci.layer import Layer
from jaxstack.oci.model import Image
from jaxstack.oci.store import Store
from jaxstack.oci.writer import new_layer
from jaxstack.runtime.job import Job, Mount, read_proxies

_CERTIFICATES = ("CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "PIP_CERT", "REQUESTS_CA_BUNDLE", "SSL_CERT_FILE")


def read_script() -> str:
    return (shipped.TEMPLATES / "jobs/changes.sh").read_text()


def make_job(command: Sequence[str], *, folder: str = "/", skipped: str = "") -> Job:
    """It runs as root, with the host's network, proxies and certificates. `skipped` is as in changes.sh."""
    trusted = {name: Path(os.environ.get(name, "")) for name in _CERTIFICATES}
    mounts = {
        name: Mount(path.resolve(), f"/dev/{name}.pem") for name, path in trusted.items() if path.is_file()
    }
    env = {**read_proxies(), **{name: mount.target for name, mount in mounts.items()}}
    return Job(
        ["/bin/bash", "-c", read_script(), "changes.sh", skipped, folder, *command],
        list(mounts.values()),
        env | {"SOURCE_DATE_EPOCH": str(EPOCH)},
        workdir="/",
        network=True,
        owners=True,
    )


def capture(
    store: Store,
    image: Image,
    job: Job,
    check: Callable[[runtime.Outcome], None],
    comment: str,
    compression: str = "gzip",
    time: int = EPOCH,
) -> Layer:
    """`check` raises an error if the command failed. Every file in the layer gets `time`."""
    with store.scratch() as scratch:
        check(runtime.run_to_tar(store, image, job, scratch / "tar"))
        with (scratch / "tar").open("rb") as tar, new_layer(store, compression, comment, time) as writer:
            writer.add_archive(tar)
            return writer.finish()
