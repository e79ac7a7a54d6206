"""Docker 26 with BuildKit 0.13 and the containerd image store, from Debian trixie, in a folder of its own."""

import json
import subprocess
import time
from contextlib import contextmanager

from jaxstack.host import process

PACKAGES = "docker.io,docker-cli,docker-buildx,containerd,runc,ca-certificates"
_NO_NETWORK_CHANGES = (
    "bridge=none",
    "iptables=false",
    "ip6tables=false",
    "ip-forward=false",
    "ip-masq=false",
)


def install(system):
    """Set Debian up in the folder `system`, unless that has been done."""
    if not (system / "ready").exists():
        command = ["mmdebstrap", "--quiet", "--variant=apt", f"--include={PACKAGES}", "trixie", system]
        subprocess.run(command, check=True)
        (system / "ready").touch()


@contextmanager
def daemon(system, top):
    """Yield a function that runs `docker`. The daemon sees `top`, and keeps its data there."""
    install(system)
    (home := top / "buildkit").mkdir()
    (home / "daemon.json").write_text(json.dumps({"features": {"containerd-snapshotter": True}}))
    inside = ["bwrap", "--bind", system, "/", "--dev-bind", "/dev", "/dev", "--proc", "/proc"]
    inside += ["--bind", "/sys", "/sys", "--tmpfs", "/run", "--bind", top, top, "--cap-add", "ALL"]
    inside += ["--die-with-parent", "--clearenv", "--setenv", "PATH", "/usr/sbin:/usr/bin"]
    inside += ["--setenv", "HOME", home, "--setenv", "DOCKER_HOST", f"unix://{home}/sock"]

    def docker(*arguments, check=True):
        result = subprocess.run([*inside, "docker", *arguments], capture_output=True, text=True)
        assert not check or result.returncode == 0, result.stdout + result.stderr
        return result

    options = [f"host=unix://{home}/sock", f"data-root={home}/data", f"config-file={home}/daemon.json"]
    command = [
        *inside,
        "--unshare-pid",
        "dockerd",
        *(f"--{each}" for each in (*options, *_NO_NETWORK_CHANGES)),
    ]
    with (home / "log").open("wb") as log, process.start(command, stdout=log, stderr=log) as child:
        while docker("version", check=False).returncode:
            assert child.poll() is None, (home / "log").read_text()
            time.sleep(0.2)
        yield docker
