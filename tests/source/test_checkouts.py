"""A copy holds what a clone gives: nothing is missing, doubled or broken, and no login comes along."""

import os
import subprocess

import pytest

from jaxstack.cache import Cache
from jaxstack.errors import InputError, redact
from jaxstack.source import copying, logins, packages
from support.project import TINY, Folder

STACK = "jax1.0.0-cpu-w"
POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 499723\n"


def stack_of(folder, entries):
    return folder.matrix(TINY, f"workloads: {{w: {{stacks: '*', copy: {entries}}}}}").open().stack(STACK)


def copied(folder, entries):
    """Each file's text, or `-> TARGET`, by its path in the image."""
    files = copying.select_files(Cache(folder.cache), stack_of(folder, entries)).files
    return {file.path: f"-> {file.link}" if file.link else b"".join(file.chunks()).decode() for file in files}


def committed(folder, *names):
    """Each file holds its own name."""
    for name in names:
        folder.write(name, name)
    folder.write(".gitignore", "stacks.yaml\n.*ignore\n*.log\n")
    for command in (["init"], ["add", "."], ["commit", "-m", "first"]):
        folder.git(*command)
    return folder


@pytest.fixture
def clone(tiny, tmp_path):
    """Of a repository with a submodule, which is not checked out."""
    models = committed(Folder(tmp_path / "models", tiny.cache), "net.py")
    origin = committed(Folder(tmp_path / "origin", tiny.cache), "train.py", "setup.py", "configs/a.yaml")
    origin.git("-c", "protocol.file.allow=always", "submodule", "add", models.root, "lib/models")
    origin.git("commit", "-m", "second")
    tiny.git("clone", origin.root, ".")
    return tiny


@pytest.mark.parametrize("source", [".", "lib", "lib/models", "*", "**/*.py", "lib/*/*.py"])
def test_a_submodule_that_is_not_checked_out_stops_a_copy_that_reaches_it(clone, source):
    with pytest.raises(InputError, match="lib/models is a submodule that is not checked out"):
        copied(clone, f"{{'{source}': /app}}")
    clone.git("-c", "protocol.file.allow=always", "submodule", "update", "--init")
    assert "net.py" in copied(clone, f"{{'{source}': /app}}").values()


def test_an_absent_submodule_stops_a_package_unless_it_is_not_needed(clone):
    assert list(copied(clone, "{'t*.py': /app, configs: /c}")) == ["app/train.py", "c/a.yaml"]
    with pytest.raises(InputError, match="lib/models is a submodule"):
        packages.read(Cache(clone.cache), stack_of(clone, "{}"), ".", "ours")
    clone.write(".dockerignore", "lib/models")
    assert packages.read(Cache(clone.cache), stack_of(clone, "{}"), ".", "ours").files


@pytest.mark.parametrize("source", [".", "configs", "configs/*.yaml", "configs/b.yaml", "**/*.yaml"])
def test_a_tracked_file_that_is_absent_stops_the_copy(tiny, source):
    committed(tiny, "configs/a.yaml", "configs/b.yaml")
    tiny.git("sparse-checkout", "set", "--no-cone", "/*", "!b.yaml")
    with pytest.raises(InputError, match=r"configs/b\.yaml is tracked, but this sparse checkout lacks it"):
        copied(tiny, f"{{'{source}': /app}}")
    tiny.git("sparse-checkout", "disable")
    (tiny.root / "configs/b.yaml").unlink()
    with pytest.raises(InputError, match=r"configs/b\.yaml is tracked, but missing"):
        copied(tiny, f"{{'{source}': /app}}")


def test_a_recorded_removal_and_jaxstacks_own_files_may_be_absent(tiny):
    committed(tiny, "a", "b", f"images/{STACK}/Dockerfile")
    tiny.git("rm", "b")
    (tiny.root / f"images/{STACK}/Dockerfile").unlink()
    assert list(copied(tiny, "{.: /app}")) == ["app/a"]


@pytest.mark.parametrize("source", ["assets", "assets/vocab.model", "assets/*"])
def test_an_lfs_pointer_stops_the_copy(tiny, source):
    tiny.write("assets/vocab.model", POINTER)
    with pytest.raises(InputError, match=r"assets/vocab\.model is a Git LFS pointer"):
        copied(tiny, f"{{'{source}': /app/}}")
    tiny.write("assets/vocab.model", f"A pointer reads:\n{POINTER}")
    assert list(copied(tiny, f"{{'{source}': /app/}}")) == ["app/vocab.model"]


def test_a_clean_work_tree_gives_the_files_of_a_clone(tiny):
    tiny.write("run.sh", "").chmod(0o755)
    committed(tiny, "src/a.py")
    before = copying.select_files(Cache(tiny.cache), stack_of(tiny, "{.: /app}"))
    for name in ("checkpoints/old", "src/empty"):
        (tiny.root / name).mkdir(parents=True)
    tiny.write("logs/a.log", "")
    tiny.git("config", "core.fileMode", "false")
    (tiny.root / "run.sh").chmod(0o644)
    (tiny.root / "src/a.py").chmod(0o755)
    after = copying.select_files(Cache(tiny.cache), stack_of(tiny, "{.: /app}"))
    assert (tiny.git("status", "--porcelain"), after.files) == ("", before.files)
    assert str(tiny.root / "src/empty") in after.left_out


def test_a_link_stays_if_its_target_is_copied_and_is_otherwise_followed(tiny):
    committed(tiny, "src/a.py", "shared/util.py", "shared/deep/b.py")
    tiny.write("shared/run.log", "")
    for name, target in {"same": "a.py", "util": "../shared/util.py", "all": "../shared"}.items():
        (tiny.root / "src" / name).symlink_to(target)
    (tiny.root / "shared/deep/up").symlink_to("../util.py")
    assert copied(tiny, "{src: /app/src}") == {
        "app/src/a.py": "src/a.py",
        "app/src/same": "-> a.py",
        "app/src/util": "shared/util.py",
        "app/src/all/util.py": "shared/util.py",
        "app/src/all/deep/b.py": "shared/deep/b.py",
        "app/src/all/deep/up": "-> ../util.py",
    }
    both = copied(tiny, "{src: /app/src, shared: /app/shared}")
    assert (both["app/src/util"], both["app/src/all"]) == ("-> ../shared/util.py", "-> ../shared")
    assert copied(tiny, "{'src/u*': /app}") == {"app/util": "shared/util.py"}
    assert "app/src/all/deep/b.py" in copied(tiny, "{src: /app/src, 'shared/**/*.py': /app/shared}")


@pytest.mark.parametrize("source", ["src", "src/*"])
@pytest.mark.parametrize(
    ("target", "why"),
    [
        ("../../elsewhere", "is outside the project"),
        ("../gone", "does not exist"),
        ("link", "does not exist"),
        ("../run.log", "is ignored"),
        ("../.env", "is ignored"),
        ("../.git", "is ignored"),
        ("..", "is a folder that holds the link"),
    ],
)
def test_a_link_to_what_a_clone_lacks_is_refused(tiny, source, target, why):
    committed(tiny, "src/a.py")
    for name in ("run.log", ".env", "../elsewhere/data"):
        tiny.write(name, "")
    (tiny.root / "src/link").symlink_to(target)
    with pytest.raises(InputError, match=f"src/link links to {target}, which {why}"):
        copied(tiny, f"{{'{source}': /app/src}}")


def test_naming_a_link_copies_what_it_leads_to(tiny):
    committed(tiny, "src/a.py").write("../elsewhere/x", "data")
    (tiny.root / "src/link").symlink_to("../../elsewhere")
    assert copied(tiny, "{src: /s, src/link: /s/link}") == {"s/a.py": "src/a.py", "s/link/x": "data"}


@pytest.mark.parametrize(
    "entries",
    [
        "{'*/c.yaml': /app}",
        "{'*': /app}",
        "{'a/*': /app, 'b/*': /app/}",
        "{a/c.yaml: /app/, b/c.yaml: /app/}",
        "{a/c.yaml: /app/, b: /app}",
    ],
)
def test_two_files_for_one_path_are_refused(tiny, entries):
    committed(tiny, "a/c.yaml", "b/c.yaml")
    with pytest.raises(InputError, match=r"a/c\.yaml and b/c\.yaml would both be copied to /app"):
        copied(tiny, entries)


@pytest.mark.parametrize(
    "entries", ["{a: /app, b: /app}", "{a: /app, 'b/*': /app}", "{'a/*': /app, b/c: /app/}"]
)
def test_a_later_entry_may_lie_over_a_less_exact_one(tiny, entries):
    assert copied(committed(tiny, "a/c", "b/c"), entries) == {"app/c": "b/c"}


@pytest.mark.integration
def test_a_file_cannot_take_a_folders_place(tiny):
    with pytest.raises(
        InputError, match=r"c\.yaml would be copied to /app, which other files need as a folder"
    ):
        copied(committed(tiny, "src/a.py", "c.yaml"), "{src: /app/src, c.yaml: /app}")
    for folder in ("/root", "/bin", "/opt/venv/lib/python3.12/site-packages/jax"):
        stack_of(tiny, f"{{c.yaml: {folder}}}")
        assert f"To copy it into that folder, write {folder}/." in tiny.run("build", STACK, status=2).stderr


def test_a_backend_gets_the_history_of_submodules_and_no_path_of_the_host(clone, tmp_path):
    clone.git("-c", "protocol.file.allow=always", "submodule", "update", "--init")
    clone.write("setup.py", "import setuptools_scm")
    stack = stack_of(clone, "{}")
    if os.geteuid() == 0:  # as in a CI container, where the checkout is another user's
        subprocess.run(["chown", "-R", "1234", clone.root], check=True)
    copy = Folder(
        packages.read(Cache(clone.cache), stack, ".", "p").write_under(tmp_path / "copy"), clone.cache
    )
    assert "lib/models/net.py" in copy.git("ls-files", "--recurse-submodules").split()
    assert str(tmp_path) not in copy.git("config", "--local", "--list")


@pytest.mark.parametrize("pattern", ["**/*", "**", "*/**", ".*/*", "**/config"])
def test_a_glob_never_enters_git_or_an_environment(tiny, pattern):
    committed(tiny, ".tool/config")
    for name in (".venv/pyvenv.cfg", ".venv/lib/config", ".tool/__pycache__/config"):
        tiny.write(name, name)
    assert set(copied(tiny, f"{{'{pattern}': /app}}").values()) == {".tool/config"}


@pytest.mark.parametrize(
    ("name", "text", "use"),
    [
        ("requirements.txt", "--extra-index-url https://ci:MADE-UP@host/simple", "login"),
        ("requirements/tpu.txt", "lib @ https://user:password@host/lib.whl", "login"),
        ("requirements.txt", "# -i https://ci:pa$$w0rd%40@host", "login"),
        ("deps.list", "git+https://ghp_MadeUp0123456789abcdef@host/lib.git", "login"),
        ("stacks.yaml", "indexes: [http://ci:MADE-UP@127.0.0.1:80/simple]", "login"),
        ("pyproject.toml", '[[tool.uv.index]]\nurl = "https://MADE-UP@host"', "login"),
        ("uv.lock", 'source = { git = "https://MadeUp1:x-oauth-basic@host/r" }', "login"),
        (".config/pip/pip.conf", "index-url = https://host/simple?token=MadeUp", "login"),
        ("README.md", "pip install -i https://ci:MADE-UP@host lib", "login"),
        ("train.yaml", "storage: postgresql://optuna:MADE-UP@db/runs", "password"),
        ("app/settings.py", "URL = 'redis://:MADE-UP@cache'", "password"),
        (".git/config", "url = https://ci:MADE-UP@host/p.git", "password"),
        (
            "requirements.txt",
            "-i https://ci:${TOKEN}@host\ngit+https://${T}@host/r\ngit+ssh://git@host/r",
            None,
        ),
        ("requirements.txt", "-i https://oauth2accesstoken@host/simple\nlib @ git+https://host/r@v1", None),
        ("requirements.txt", "# -i https://user:password@host", None),
        ("README.md", "pip install git+https://<token>@host/r git+https://me:YOUR_TOKEN@host/r", None),
        (
            "ci.yml",
            "git clone https://x:${{ secrets.T }}@host\ndb: postgres://db:db@db\nu: https://a:$B@h",
            None,
        ),
        ("pyproject.toml", 'Coverage = "https://host/badge.svg?token=MadeUp"', None),
        ("tests/test_urls.py", "assert parse('https://ann:MADE-UP@host')", None),
        ("build.sh", "git clone https://${TOKEN:-}@host/r", None),
        ("corpus.txt", "see ftp://ann:MADE-UP@host", None),
    ],
)
def test_logins_are_told_from_variables_and_examples(name, text, use):
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        assert logins.find(f"/project/{name}", text.replace("\n", "\r\n").encode(encoding)) == use


def test_a_login_stops_the_copy_even_if_it_is_tracked_or_named(tiny):
    tiny.write("requirements.txt", "lib\n" * 30000 + "-i https://ci:MADE-UP@host/simple\n")
    tiny.write("train.yaml", "db: mysql://ci:MADE-UP@host\n")
    committed(tiny)
    for entries in ("{.: /app}", "{requirements.txt: /app/}", "{'*.yaml': /app}"):
        with pytest.raises(InputError, match="has a URL with a") as error:
            copied(tiny, entries)
        assert "MADE-UP" not in str(error.value)
    assert list(copied(tiny, "{train.yaml: /app/}")) == ["app/train.yaml"]


def test_a_workload_that_cannot_be_copied_does_not_hide_the_others(tiny):
    tiny.write("vocab.model", POINTER)
    stack_of(tiny, "{vocab.model: /app/}")
    tiny.run("lock", status=2)
    result = tiny.run("list", status=2)
    assert f"error: {STACK}: stacks.yaml:5: vocab.model is a Git LFS pointer" in result.stderr
    assert [line.split()[0] for line in result.stdout.splitlines()] == ["STACK", "jax1.0.0-cpu", STACK]


def test_rendering_does_not_make_a_version_dirty_but_an_edit_does(tiny):
    tiny.write("setup.py", "import setuptools_scm")
    stack = stack_of(committed(tiny, f"images/{STACK}/Dockerfile", "NOTES"), "{}")

    def history_after(name):
        tiny.write(name, os.urandom(4).hex())
        return packages.read(Cache(tiny.cache), stack, ".", "p").history

    assert history_after("a.log") == history_after(f"images/{STACK}/Dockerfile") != history_after("NOTES")


def test_a_login_in_an_images_name_is_not_repeated(tiny):
    said = tiny.matrix(TINY).run("diff", "ann:MADE-UP@127.0.0.1:9/jax:x", "jax1.0.0-cpu", status=2).stderr
    assert "****@127.0.0.1:9/jax:x" in said
    assert redact(name := f"jax:rev1@sha256:{'0' * 64} a/b") == name
