"""What a project's lock and settings say about hashes, groups and builds is honoured or refused."""

import hashlib
import zipfile

import pytest

from jaxstack.errors import InputError, JaxstackError, redact
from jaxstack.index import urls
from support import wheels
from support.index import Index
from support.project import TINY, Folder

STACK = "jax1.0.0-cpu-w"
MATRIX = TINY + "workloads: {w: {stacks: '*', %s}}\n"
HEAD = '[project]\nname = "app"\nversion = "1"\nrequires-python = ">=3.11"\ndependencies = %s\n'


def slow(*values):
    return [pytest.param(value, marks=pytest.mark.matrix) for value in values]


def add_sdist(folder, name):
    metadata = f"Metadata-Version: 2.2\nName: {name}\nVersion: 1.0\n"
    files = {"pyproject.toml": f'[project]\nname = "{name}"\nversion = "1.0"\n', "PKG-INFO": metadata}
    return wheels.sdist(folder, name, "1.0", files)


def hash_file(path, kind="sha256"):
    return hashlib.new(kind, path.read_bytes()).hexdigest()


def lock(folder, entry, more=""):
    return folder.matrix(MATRIX % f"requirements: ['{entry}'], {more}").lock(STACK)[0]


def write_lock(folder, entry):
    folder.uv("lock")
    if entry == "pylock.toml":
        folder.uv("export", "-o", entry)
    if entry != "uv.lock":
        (folder.root / "uv.lock").unlink()


def write_poetry_lock(folder, packages):
    """With no pyproject.toml, nothing says that it is behind."""
    text = "".join(
        f'[[package]]\nname = "{name}"\nversion = "1.0"\ngroups = ["main"]\n{rest}\n'
        for name, rest in packages.items()
    )
    folder.write("poetry.lock", f'{text}[metadata]\ncontent-hash = ""\n')


def list_for_poetry(*paths, kind="sha256"):
    entries = [f'{{file = "{path.name}", hash = "{kind}:{hash_file(path, kind)}"}}' for path in paths]
    return f"files = [{', '.join(entries)}]\n"


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """`built` has only a source archive, and `both` has a wheel too."""
    index = Index(tmp_path_factory.mktemp("index"))
    index.add_jax()
    index.add("both", "1.0")
    for name in ("both", "built"):
        index.add_file(name, add_sdist(index.folder, name))
    yield index
    index.close()


@pytest.fixture
def app(tmp_path, project_cache, served):
    folder = Folder(tmp_path / "app", project_cache, served)
    folder.write("pyproject.toml", HEAD % ["both", "built"])
    return folder


def set_uv(folder, settings):
    path = folder.root / "pyproject.toml"
    path.write_text(f"{path.read_text().partition('[tool.uv]')[0]}[tool.uv]\n{settings}\n")


FOR_ONE = [
    'config-settings-package = {%s = {a = "b"}}',
    'extra-build-dependencies = {%s = ["both"]}',
    'extra-build-variables = {%s = {TARGET = "tpu"}}',
    'no-build-isolation-package = ["%s"]',
]
FOR_ALL = [
    'config-settings = {a = "b"}',
    "no-build-isolation = true",
]


@pytest.mark.parametrize("entry", ["uv.lock", *slow("pylock.toml", "pyproject.toml")])
def test_a_build_setting_is_refused_only_for_what_is_built(app, entry):
    write_lock(app, entry)
    set_uv(app, "\n".join(setting % "both" for setting in FOR_ONE))
    assert "built" in lock(app, entry)
    for setting in [each % "Built" for each in FOR_ONE] + FOR_ALL if entry == "uv.lock" else FOR_ALL[:1]:
        set_uv(app, setting)
        with pytest.raises(
            InputError, match=f"pyproject.toml: .* `{setting.split()[0]}` for built, which is"
        ):
            lock(app, entry)
    set_uv(app, "\n".join([*FOR_ALL, *(setting % "built" for setting in FOR_ONE)]))
    assert "built" not in lock(app, entry, "exclude: [built]")


def test_a_uv_toml_counts_as_in_uv_and_makes_the_lock_stale(app):
    app.uv("lock")
    set_uv(app, "no-build-isolation = true")
    app.write("uv.toml", "[pip]\nno-build-isolation = true")
    lock(app, "uv.lock")
    app.write("uv.toml", FOR_ONE[2] % "built")
    assert "stale" in app.run("build", "--locked", STACK, status=1).stderr
    with pytest.raises(InputError, match=r"uv.toml: .* Set the same variables in the matrix's `env`"):
        lock(app, "uv.lock", "env: {TARGET: gpu}")
    assert "built" in lock(app, "uv.lock", "env: {TARGET: tpu}")


@pytest.mark.parametrize("entry", ["uv.lock", *slow("poetry.lock")])
def test_the_options_on_binaries_hold_with_a_lock(app, served, entry):
    wheel, archive, built = (next(served.folder.glob(name)) for name in ("both*whl", "both*gz", "built*"))
    if entry == "uv.lock":
        app.uv("lock")
        file, no_wheel, no_source = "uv.toml", "no-binary-package", "no-build-package"
    else:
        (app.root / "pyproject.toml").unlink()
        write_poetry_lock(app, {"both": list_for_poetry(wheel, archive), "built": list_for_poetry(built)})
        file, no_wheel, no_source = "poetry.toml", "installer.no-binary", "installer.only-binary"
        app.write(file, 'installer.build-config-settings.built = {a = "b"}')
        with pytest.raises(InputError, match="build-config-settings` for built"):
            lock(app, entry)
    app.write(file, f'{no_source} = ["both"]')
    assert hash_file(wheel) in lock(app, entry)["both"].hashes
    app.write(file, f'{no_wheel} = ["both"]')
    assert lock(app, entry)["both"].hashes == (hash_file(archive),)
    app.write(file, f'{no_source} = ["built"]')
    with pytest.raises(InputError, match="forbids building built"):
        lock(app, entry)


def test_no_binary_is_refused_for_a_package_with_no_source(tiny, index):
    write_poetry_lock(tiny, {"lib": list_for_poetry(index.add("lib", "1.0"))})
    tiny.write("poetry.toml", "installer.no-binary = true")
    with pytest.raises(InputError, match="has only wheels of lib"):
        lock(tiny, "poetry.lock")


def test_with_no_lock_a_setting_about_resolving_is_refused_only_for_what_is_installed(app):
    settings = [
        'dependency-metadata = [{name = "%s", requires-dist = []}]',
        'exclude-newer-package = {%s = "2020-01-01"}',
        'no-sources-package = ["%s"]',
        'prerelease-package = {%s = "allow"}',
        'override-dependencies = [{package = {name = "%s"}, dependencies = ["a"]}]',
        'exclude-dependencies = [{package = {name = "%s"}, dependencies = ["a"]}]',
    ]
    set_uv(app, "\n".join(['torch-backend = "cpu"', *(setting % "unused" for setting in settings)]))
    assert "both" in lock(app, "pyproject.toml")
    for setting in settings:
        set_uv(app, setting % "both")
        with pytest.raises(InputError, match=f"`{setting.split()[0]}` for both"):
            lock(app, "pyproject.toml")


def test_a_project_for_other_platforms_is_refused(app):
    set_uv(app, """environments = ["sys_platform == 'darwin'"]""")
    app.uv("lock")
    with pytest.raises(InputError, match=r"`environments` leaves out Python 3\.12"):
        lock(app, "uv.lock")


def test_a_package_with_no_hash_in_the_lock_brings_only_what_the_lock_has(app):
    (app.root / "flat").mkdir()
    wheel = wheels.wheel(app.root / "flat", "lib", "1.0", requires=["both", "built"])
    app.write("pyproject.toml", HEAD % ["lib"])
    scoped = 'override-dependencies = [{package = {name = "lib"}, dependencies = ["both"]}]'
    set_uv(app, f'find-links = ["flat"]\nexclude-dependencies = ["built"]\n{scoped}')
    app.uv("lock")
    pins = lock(app, "uv.lock")
    assert (pins["lib"].hashes, "both" in pins, "built" in pins) == ((hash_file(wheel),), True, False)


@pytest.mark.parametrize("locked", [True, False])
def test_a_name_selects_both_its_extra_and_its_group(app, locked):
    more = 'optional-dependencies = {train = ["both"], all = ["app[train]"]}\n'
    app.write("pyproject.toml", HEAD % [] + more + '[dependency-groups]\nTrain = ["built"]\n')
    if locked:
        app.uv("lock")
    assert lock(app, "pyproject.toml[train]").keys() >= {"both", "built"}
    assert lock(app, "pyproject.toml[all]").keys() & {"both", "built"} == {"both"}


@pytest.mark.parametrize("entry", ["uv.lock", *slow("pylock.toml", "poetry.lock")])
def test_a_local_file_must_have_the_locks_hash(app, entry):
    (vendor := app.root / "my vendor").mkdir()
    paths = {"lib": wheels.wheel(vendor, "lib", "1.0"), "old": add_sdist(vendor, "old")}
    if entry == "poetry.lock":
        (app.root / "pyproject.toml").unlink()
        source = 'source = {type = "file", url = "my vendor/%s"}'
        write_poetry_lock(
            app,
            {name: list_for_poetry(path, kind="md5") + source % path.name for name, path in paths.items()},
        )
    else:
        app.write("pyproject.toml", HEAD % list(paths))
        set_uv(
            app, "\n".join(f'sources.{name}.path = "my vendor/{path.name}"' for name, path in paths.items())
        )
        write_lock(app, entry)
    lock(app, entry)
    for path in paths.values():
        original = path.read_bytes()
        path.write_bytes(original + b"\0")
        for options in ({}, {"upgrade": True}):
            with pytest.raises(
                InputError, match=f"{path.name} does not have the hash that {entry}|Hash mismatch"
            ):
                app.lock(STACK, **options)
        assert "does not have the hash" in app.run("build", "--locked", STACK, status=2).stderr
        path.write_bytes(original)
    app.lock(STACK)


@pytest.mark.integration
@pytest.mark.parametrize("kind", ["sha256", "sha512"])
@pytest.mark.parametrize("form", ["archive = %s", "wheels = [%s]"])
def test_a_remote_file_must_have_the_locks_hash(tiny, index, tmp_path, kind, form):
    def write(value):
        file = (
            f'{{url = "{index.url.replace("simple", "files")}/{path.name}", hashes = {{{kind} = "{value}"}}}}'
        )
        head = 'lock-version = "1.0"\ncreated-by = "a"\n[[packages]]\nname = "lib"\nversion = "1.0"\n'
        tiny.write("pylock.toml", head + form % file)

    path = index.add("lib", "1.0", {"lib.py": f"# {tmp_path}"})
    write(hash_file(path, kind))
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("other.py", "")
    if (kind, form) == ("sha256", "wheels = [%s]"):  # The pin holds it, and every download is held to that.
        lock(tiny, "pylock.toml")
        assert "does not allow" in tiny.run("build", "--no-test", "--locked", STACK, status=1).stderr
    else:
        with pytest.raises(JaxstackError, match=r"does not (allow|have the hash)"):
            lock(tiny, "pylock.toml")
    write(hash_file(path, kind))
    assert lock(tiny, "pylock.toml")["lib"].hashes == (hash_file(path),)


BACKEND = """\
import shutil
def build_wheel(folder, *more, **options):
    shutil.copy("lib-1.0-py3-none-any.whl", folder)
    return "lib-1.0-py3-none-any.whl"
"""


@pytest.fixture
def repository(tiny, tmp_path):
    """Behind a stand-in for ssh that lets only `git` and `deploy` in."""
    repository = Folder(tmp_path / "repository", tiny.cache)
    backend = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    repository.write("pyproject.toml", f'{backend}[project]\nname = "lib"\nversion = "1.0"\n')
    repository.write("backend.py", BACKEND)
    wheels.wheel(repository.root, "lib", "1.0")
    for command in ("init", "add .", "commit -m a"):
        repository.git(*command.split())
    (ssh := tmp_path / "ssh").write_text('case $1 in git@*|deploy@*) exec sh -c "$2";; esac; exit 255')
    tiny.env |= {"GIT_SSH_COMMAND": f"sh {ssh}", "GIT_SSH_VARIANT": "simple"}
    return repository


@pytest.mark.parametrize("user", ["deploy", *slow("git")])
@pytest.mark.parametrize("entry", ["uv.lock", *slow("pylock.toml", "pyproject.toml")])
def test_sshs_user_name_is_kept(tiny, repository, entry, user):
    url = f"git+ssh://{user}@host.invalid{repository.root}"
    tiny.write("pyproject.toml", HEAD % [f"lib @ {url}"])
    write_lock(tiny, entry)
    assert str(lock(tiny, entry)["lib"].origin) == f"{url}@{repository.git('rev-parse', 'HEAD')}"


def test_a_lock_with_a_hidden_user_name_is_mended_at_the_same_commit(tiny, repository):
    tiny.write("requirements.txt", f"lib @ git+ssh://git@host.invalid{repository.root}")
    lock(tiny, "requirements.txt")
    right = (path := tiny.root / "images" / STACK / "requirements.txt").read_text()
    path.write_text(right.replace("git@", "****@"))
    repository.git("commit", "--allow-empty", "-m", "b")
    assert tiny.open().locks(STACK).state == "stale"
    tiny.lock(STACK)
    assert path.read_text() == right


@pytest.mark.matrix
def test_a_repository_behind_ssh_is_built(tiny, index, repository):
    index.forward = True
    del index.projects["pip"]
    tiny.matrix(MATRIX % f"packages: ['lib @ git+ssh://git@host.invalid{repository.root}']")
    assert tiny.shell(STACK, "python -c 'import lib; print(lib.__version__)'") == "1.0\n"


@pytest.mark.parametrize("entry", ["pyproject.toml", *slow("uv.lock")])
def test_a_token_in_the_user_names_place_is_used_and_never_stored(tiny, repository, entry):
    tiny.env |= {
        "GIT_CONFIG_COUNT": "1",
        "GIT_CONFIG_KEY_0": f"url.{repository.root.as_uri()}.insteadOf",
        "GIT_CONFIG_VALUE_0": (url := "https://madeuptoken@host.invalid/lib"),
        "GIT_ALLOW_PROTOCOL": "file",
    }
    tiny.write("pyproject.toml", HEAD % [f"lib @ git+{url}"])
    write_lock(tiny, entry)
    origin = lock(tiny, entry)["lib"].origin
    assert tiny.open().locks(STACK).declared.sources.with_logins(origin.url) == url
    assert not [path for path in tiny.root.glob("images/*/*") if b"madeuptoken" in path.read_bytes()]


def test_any_other_login_is_refused_and_hidden(tiny):
    for url in ("git+ssh://git:madeup@host.invalid/lib", "git+git://madeup@host.invalid/lib"):
        tiny.write("requirements.txt", f"lib @ {url}")
        with pytest.raises(InputError, match="remove this URL's login"):
            lock(tiny, "requirements.txt")
        assert "madeup" not in redact(url)
    write_poetry_lock(
        tiny, {"lib": f'source = {{type = "git", url = "{url[4:]}", resolved_reference = "a"}}'}
    )
    with pytest.raises(InputError, match="the URL of lib has a login"):
        lock(tiny, "poetry.lock")


@pytest.mark.parametrize("reference", ["", "@main", "@a/b"])
def test_a_variable_stays_in_an_ssh_url(monkeypatch, reference):
    monkeypatch.setenv("TEAM", "made-up-team")
    written = "git+ssh://git@host/${TEAM}/lib"
    printed = f"git+ssh://git@host/made-up-team/lib@{'a' * 40}"
    assert urls.restore_variables(printed, [written + reference]) == f"{written}@{'a' * 40}"


@pytest.mark.integration
def test_a_git_source_with_lfs_files_is_refused(tiny, repository):
    tiny.write("pyproject.toml", HEAD % ["lib"])
    set_uv(tiny, f'sources.lib = {{git = "{repository.root.as_uri()}", lfs = true}}')
    tiny.uv("lock")
    with pytest.raises(InputError, match="cannot honour `lfs = true` for lib"):
        lock(tiny, "uv.lock")
