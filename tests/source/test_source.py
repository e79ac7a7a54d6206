"""Which of the user's files enter an image, and that the bytes hashed are the bytes used."""

import os
from contextlib import closing

import pytest

import jaxstack
from jaxstack.cache import Cache
from jaxstack.errors import InputError
from jaxstack.host.progress import Reporter
from jaxstack.source import copying, hashes, packages
from support.index import Index
from support.project import TINY, Folder

STACK = "jax1.0.0-cpu-w"
WORKLOAD = "workloads: {w: {stacks: [jax1.0.0-cpu], %s}}\n"
KEY = "-----BEGIN OPENSSH PRIVATE KEY-----\nMADEUP\n"


def copied(folder, entries, *names):
    for name in names:
        folder.write(name, "text")
    stack = folder.matrix(TINY, WORKLOAD % f"copy: {entries}").open().stack(STACK)
    return sorted(file.path for file in copying.select_files(Cache(folder.cache), stack).files)


@pytest.mark.parametrize("repository", [True, False])
def test_what_git_ignores_is_left_out_unless_it_is_named(tiny, repository):
    if repository:
        tiny.git("init")
    tiny.write(".gitignore", "*.key\n/data/\nstacks.yaml\n.gitignore\n*.npz\n")
    tiny.write("src/.gitignore", "made.py\n")
    names = ["a.key", "src/b.key", "src/made.py", "src/é b.py", "data/x", "weights/w.npz"]
    assert copied(tiny, "{.: /app}", *names) == ["app/src/é b.py"]
    assert copied(tiny, "{src: /s}") == ["s/é b.py"]
    assert copied(tiny, "{data: /d, a.key: /k/, weights: /w}") == ["d/x", "k/a.key", "w/w.npz"]
    assert copied(tiny, "{'src/*.py': /s, '**/*.npz': /n/}") == ["n/w.npz", "s/é b.py"]


def test_a_tracked_file_and_a_nested_repository_follow_git(tiny):
    inner = Folder(tiny.root / "vendor", tiny.cache)
    for folder in (tiny, inner):
        folder.git("init")
    tiny.write(".git/info/exclude", "*.log\nstacks.yaml\n")
    inner.write(".git/info/exclude", "token\n")
    tiny.write("kept.log", "")
    tiny.git("add", "--force", "kept.log")
    assert copied(tiny, "{.: /}", "other.log", "vendor/token", "vendor/a") == ["kept.log", "vendor/a"]


def test_one_line_says_what_was_left_out(tiny):
    tiny.write(".gitignore", "wandb\n")
    copied(tiny, "{.: /app}", "wandb/a", "wandb/b", ".env")
    assert "left out as ignored or empty: .env, wandb." in tiny.lock(STACK)[1]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("deploy", KEY),
        ("cosign.key", "x"),
        ("home/.aws/credentials", "x"),
        ("sa.json", '{"type": "service_account"}'),
        ("notes.ipynb", '{"source": "-----BEGIN PRIVATE KEY-----\\nMADEUP"}'),
    ],
)
def test_an_untracked_secret_stops_the_build_unless_it_is_named(tiny, name, text):
    tiny.write(name, text)
    tiny.write("reads_keys.py", "HEADER = '-----BEGIN PRIVATE KEY-----'\n")
    tiny.git("init")
    for entries in ("{.: /app}", "{'*': /app}"):
        with pytest.raises(InputError, match=f"{name} looks like a private key"):
            copied(tiny, entries)
    tiny.write("setup.py", "")
    with pytest.raises(InputError, match="looks like a private key"):
        packages.read(Cache(tiny.cache), tiny.open().stack(STACK), ".", "app")
    assert f"app/{name}" in copied(tiny, f"{{.: /app, {name}: /secret}}")
    tiny.git("add", name)
    assert f"app/{name}" in copied(tiny, "{.: /app}")


@pytest.mark.integration
def test_own_outputs_stay_out_and_the_users_files_stay(tiny):
    users = [
        "images/jax0.4-vs-torch.png",
        "images/jax9-cpu/Dockerfile",
        f"images/{STACK}/mine",
        "x/report.html",
    ]
    copied(tiny, "{.: /app}", *users)
    for command in (
        ["export", STACK, "--tar", "out/image.tar"],
        ["export", STACK, "--oci", "layout"],
        ["report"],
        ["report", "--markdown", "-o", "out/page.md"],
        ["report"],
        ["render"],
        ["doctor", "--save", "doctor.pyz"],
    ):
        tiny.run(*command)
    assert copied(tiny, "{.: /}") == sorted([*users, "stacks.yaml"])
    assert copied(tiny, "{report.html: /}") == ["report.html"]
    assert "did not write it" in tiny.run("report", "-o", "x/report.html", status=2).stderr
    assert (tiny.root / "x/report.html").read_text() == "text"


def test_a_copy_to_the_root_keeps_debians_links(tiny):
    assert copied(tiny, "{top: /}", "top/bin/run", "top/binary") == ["binary", "usr/bin/run"]


@pytest.mark.integration
def test_a_file_saved_during_a_build_is_never_cached_as_its_earlier_content(tiny, monkeypatch):
    rate = tiny.write("src/rate", first := os.urandom(8).hex())
    tiny.matrix(TINY, WORKLOAD % "copy: {src: /src}").lock(STACK)
    for name, value in tiny.env.items():
        monkeypatch.setenv(name, value)

    class Editor(Reporter):
        def say(self, message):
            if "building" in message and rate.read_text() == first:
                rate.write_text(first[::-1])

    during = jaxstack.load(tiny.root / "stacks.yaml", reporter=Editor()).build(STACK)
    assert tiny.open().built(STACK).image == during.image
    rate.write_text(first)
    assert tiny.shell(STACK, "cat /src/rate") == first


def test_an_edit_that_keeps_the_size_and_time_is_seen(tmp_path, monkeypatch):
    monkeypatch.setattr(hashes, "_SETTLED_NS", -(10**12))
    (path := tmp_path / "file").write_text("one")
    cache, status = Cache(tmp_path / "cache"), path.stat()
    before = hashes.hash_files(cache, "files", {str(path): status})
    while path.stat().st_ctime_ns == status.st_ctime_ns:
        path.write_text("two")
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert hashes.hash_files(cache, "files", {str(path): status}) == before
    assert hashes.hash_files(cache, "files", {str(path): path.stat()})[str(path)][2] != before[str(path)][2]


def test_a_local_package_holds_what_pip_wheel_gives_and_follows_its_dependencies(tmp_path, cache):
    with closing(Index(tmp_path / "index", forward=True)) as index:
        index.add_jax()
        for version in ("1", "2"):
            index.add("helper", version)
        folder = Folder(tmp_path / "project", cache, index)
        folder.write(
            "pkg/pyproject.toml",
            """
            [build-system]
            requires = ["setuptools", "setuptools-scm"]
            [project]
            name = "ours"
            dynamic = ["version", "dependencies"]
            [tool.setuptools_scm]
            root = ".."
            """,
        )
        folder.write(
            "pkg/setup.py",
            """
            import os, setuptools
            open("ours/target.py", "w").write(f"name = {os.environ['TARGET']!r}")
            setuptools.setup(packages=["ours", "ours.common"], install_requires=open("../needs.txt").read())
            """,
        )
        for name in ("pkg/ours/__init__.py", "pkg/ours/tracked.json", "common/__init__.py"):
            folder.write(name, "")
        (folder.root / "pkg/ours/common").symlink_to("../../common")
        folder.write("needs.txt", "helper==1")
        for command in (["init"], ["add", "."], ["commit", "-m", "first"], ["tag", "v3.1"]):
            folder.git(*command)
        folder.write("pkg/build/lib/ours/stale.py", "")
        folder.matrix(TINY, WORKLOAD % "packages: [./pkg], env: {TARGET: tpu}")
        script = "cd /opt/venv/lib/*/site-*; ls -d ours-* helper-* ours/{*.*,common/*.py}; cat ours/target.py"
        assert folder.shell(STACK, script).split("\n") == [
            *("helper-1.dist-info", "ours-3.1.dist-info", "ours/__init__.py", "ours/common/__init__.py"),
            *("ours/target.py", "ours/tracked.json", "name = 'tpu'"),
        ]
        folder.write("pkg/ours/__init__.py", "edited = True")
        assert "reading the dependencies" not in folder.run("lock", "--check").stderr
        folder.write("needs.txt", "helper==2")
        assert folder.lock(STACK)[0]["helper"].version == "2"
