"""A project with something to publish, and a repository as its user would look at it."""

import ctypes
import json
import os
import subprocess
from contextlib import chdir, contextmanager
from dataclasses import replace
from pathlib import Path
from unittest import mock

import click
from click.testing import CliRunner
from publish.gateway import PASSWORD, basic

from jax_doctor.results import Report, Result
from jaxstack import cli
from jaxstack.checks.verdict import REPORTS, report_key
from jaxstack.engines import build as builds
from jaxstack.oci.formats import digest_of
from support.project import TINY, Folder

APP = "jax1.0.0-cpu-app"
WORKLOAD = "workloads:\n  app: {stacks: [jax1.0.0-cpu], copy: {app: /app}}\n"
PASSED = {"backend-init": "pass", "sharded-train-step": "pass", "numerics": "pass"}
_CLONE_NEWNET = 0x40000000


@click.command(context_settings={"ignore_unknown_options": True, "allow_interspersed_args": False})
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def _main(arguments):
    with mock.patch("sys.argv", ["jaxstack", *arguments]), mock.patch("signal.signal"):
        cli.main()


class App(Folder):
    """Its image holds random text, so no other test shares that layer, its digest or its report."""

    def run(self, *arguments, status=0, env=None, input=""):
        """In this process, which saves the start of several hundred interpreters."""
        with chdir(self.root), mock.patch.dict(os.environ, self.env | (env or {}), clear=True):
            result = CliRunner().invoke(_main, list(arguments), input, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    def start(self, *parts):
        self.matrix(TINY, *(parts or [WORKLOAD]))
        self.edit()
        return self

    @property
    def outside(self):
        """The same project, with each command in a process of its own."""
        folder = Folder(self.root, self.cache)
        folder.env = self.env
        return folder

    def edit(self, text=None):
        self.write("app/version", text or os.urandom(8).hex())

    def build(self, stack=APP, checks=PASSED):
        """The stand-in jax fails the real checks, so the report is given."""
        self.run("build", "--no-test", stack)
        return self.judge(stack, checks)

    def built(self, stack=APP):
        project = self.open()
        return project.built(project.matrix.one(stack))

    def judge(self, stack=APP, checks=PASSED):
        build = self.built(stack)
        if checks is not None:
            report = Report(tuple(Result(name, status, 'a "b"\n$(c)') for name, status in checks.items()))
            self.open().store.put(REPORTS, report_key(build), report)
        return build.image

    def rebuild_on_another_day(self, day, *, refreshed=False):
        """The same inputs and another digest, as other Debian packages give."""
        build = self.built()
        image = build.image.with_settings({"DAY": day})
        builds.record(self.open().store, replace(build, image=image, refreshed=refreshed))
        return self.judge()


class Remote:
    """One repository. What it holds is read from the registry itself, not through the gateway."""

    def __init__(self, origin, address, folder, path=None):
        self.origin, self.address, self.folder = origin, address, folder
        self.path = path or f"team/{os.urandom(4).hex()}"
        self.name = f"{address}/{self.path}"
        self.env = {"DOCKER_CONFIG": str(folder), "SSL_CERT_DIR": str(origin.certificate.parent)}
        self.env["JAXSTACK_REGISTRY"] = self.name
        folder.mkdir(exist_ok=True)
        self.log_in()

    def log_in(self, user="writer", password=PASSWORD):
        auths = {self.address: {"auth": basic(user, password)}} if user else {}
        (self.folder / "new").write_text(json.dumps({"auths": auths}))
        (self.folder / "new").replace(self.folder / "config.json")

    def mount(self, layers, source):
        for layer in layers:
            target = f"/v2/{self.path}/blobs/uploads/?mount={layer.digest}&from={source.path}"
            assert self.origin.request("POST", target)[0] == 201

    def get(self, path):
        status, body, _ = self.origin.request("GET", f"/v2/{self.path}/{path}")
        return body if status == 200 else None

    def tags(self):
        """Digests by tag, without claims and the lists of referrers."""
        names = json.loads(self.get("tags/list") or "{}").get("tags") or []
        found = {
            name: self.get(f"manifests/{name}")
            for name in names
            if not name.startswith(("sha256-", "claim-"))
        }
        return {name: digest_of(manifest) for name, manifest in found.items() if manifest}

    def attached(self, digest, gateway=None):
        """Documents by artifact type, found as the distribution specification has clients look."""
        if gateway and gateway.referrers is not None:
            entries = gateway.referrers.get(digest, {}).values()
        else:
            entries = json.loads(self.get(f"manifests/{digest.replace(':', '-')}"))["manifests"]
        documents = {}
        for entry in entries:
            manifest = json.loads(self.get(f"manifests/{entry['digest']}"))
            assert manifest["subject"]["digest"] == digest
            assert manifest["artifactType"] not in documents
            documents[manifest["artifactType"]] = self.get(
                f"blobs/{manifest['layers'][0]['digest']}"
            ).decode()
        return documents


@contextmanager
def loopback_only():
    """Put this thread, and whatever it starts, into a network namespace that has only loopback."""
    libc = ctypes.CDLL(None, use_errno=True)
    with Path("/proc/thread-self/ns/net").open("rb") as outside:
        assert libc.unshare(_CLONE_NEWNET) == 0, os.strerror(ctypes.get_errno())
        try:
            subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
            yield
        finally:
            assert libc.setns(outside.fileno(), _CLONE_NEWNET) == 0
