"""A user's folder, driven through the real command line."""

import json
import os
import shutil
import sys
import textwrap
from contextlib import chdir
from pathlib import Path
from unittest import mock

from uv import find_uv_bin

import jaxstack
from jaxstack import matrix
from jaxstack.api.project import Project
from jaxstack.base import bases
from jaxstack.cache import Cache
from jaxstack.host.progress import Reporter
from jaxstack.oci.store import Store
from jaxstack.pins import changes
from support.commands import run

CHECKOUT = Path(__file__).parents[2]
JAXSTACK = str(Path(sys.executable).with_name("jaxstack"))
SYSTEM = "apt: [git, curl, procps]\n"
"""As in the shipped matrix, so that all tests share one Debian base."""
TINY = 'devices: [cpu]\njax:\n  "1.0.0": {as_of: 2025-06-01}\n'
"""For an index with `add_jax()`."""


class Folder:
    def __init__(self, root, cache, index=None):
        root.mkdir(parents=True, exist_ok=True)
        self.root, self.cache = root, cache
        self.env = {**os.environ, "JAXSTACK_CACHE": str(cache), "UV_CACHE_DIR": str(cache.parent / "uv")}
        if index:
            self.env = {name: value for name, value in self.env.items() if not name.startswith("PIP_")}
            self.env |= {"PIP_CONFIG_FILE": os.devnull, "PIP_INDEX_URL": index.url}

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    def matrix(self, *parts):
        self.write("stacks.yaml", SYSTEM + "".join(map(textwrap.dedent, parts)))
        return self

    def run(self, *arguments, env=None, **options):
        """Run jaxstack. `status` is the exit status to insist on, or None."""
        options.setdefault("input", "")
        result = run([JAXSTACK, *arguments], cwd=self.root, env=self.env | (env or {}), **options)
        assert "jaxstack/cli/__init__.py" not in result.stderr, f"traceback:\n{result.stderr}"
        return result

    def json(self, *arguments, **options):
        return json.loads(self.run(*arguments, "--json", **options).stdout)

    def shell(self, stack, script, *options, **more):
        return self.run("run", *options, stack, "--", "bash", "-ec", script, **more).stdout

    def lock(self, stack, **options):
        """Lock in this process, which is quicker than a command. Returns the pins and what was said."""
        said = []
        reporter = Reporter()
        reporter.say = said.append
        with chdir(self.root), mock.patch.dict(os.environ, self.env, clear=True):
            return jaxstack.load(reporter=reporter).lock(stack, **options).pins, "\n".join(said)

    def git(self, *arguments):
        command = ["git", "-c", "user.name=t", "-c", "user.email=t@example.org", *arguments]
        return run(command, cwd=self.root).stdout.strip()

    def uv(self, *arguments):
        """Run uv on this project's index."""
        self.env["UV_DEFAULT_INDEX"] = self.env["PIP_INDEX_URL"]
        run([find_uv_bin(), "-q", *arguments], cwd=self.root, env=self.env)

    def open(self):
        return Project(matrix.load(self.root / "stacks.yaml"), Cache(self.cache))

    def image(self, stack, *arguments, **options):
        """Build without checks, and return the Image."""
        self.run("build", "--no-test", stack, *arguments, **options)
        project = self.open()
        return project.built(project.matrix.one(stack)).image

    def with_own_cache(self, folder, stack):
        """The same project on a new cache that holds nothing but a copy of the base."""
        self.run("build", "--no-test", stack)
        project = self.open()
        spec = project.built(stack).spec
        base = bases.read_cached(project.store, spec)
        target = Cache(folder)
        for layer in base.image.layers:
            Store(target.root).blob_path(layer.digest).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(project.store.blob_path(layer.digest), Store(target.root).blob_path(layer.digest))
        target.put(bases.BASES, bases.key(spec), base)
        shutil.copytree(self.cache / "conda", folder / "conda", symlinks=True, copy_function=os.link)
        copy = Folder(self.root, folder)
        copy.env = self.env | {"JAXSTACK_CACHE": str(folder)}
        return copy

    def pins(self, stack):
        return changes.versions(self.open().locks(stack).pins)

    def rehearse(self, image, *command, options=(), **more):
        """In the folder of tests/support/jobs. Returns the result, with what was printed as `said`."""
        jobs = ["--json", f"--volume={CHECKOUT}/tests/support/jobs:/app:ro", "--workdir=/app"]
        done = self.run("rehearse", image, *jobs, *options, "--", *command, status=None, **more)
        result = json.loads(done.stdout)
        assert done.returncode == (result["status"] != "pass")
        return result | {"said": done.stderr}
