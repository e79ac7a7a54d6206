"""Each package comes from where pip or uv would take it, and a variable's value stays secret."""

import hashlib
import random
import re
import subprocess
import sys
from contextlib import ExitStack, closing
from urllib.parse import quote, unquote

import pytest
from uv import find_uv_bin

from jaxstack.errors import InputError, JaxstackError
from support import wheels
from support.index import Index
from support.project import TINY

STACK = "jax1.0.0-cpu-w"
WORKLOAD = "workloads: {w: {stacks: [jax1.0.0-cpu], %s}}\n"
FILE = WORKLOAD % "requirements: [requirements.txt]"
PRIVATE = {"lib.py": "private = True"}


@pytest.fixture
def indexes(tmp_path):
    with ExitStack() as stack:
        yield [stack.enter_context(closing(Index(tmp_path / f"private{n}"))) for n in range(2)]


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def unhashed(index):
    for files in index.projects.values():
        for entry in files.values():
            entry["hashes"] = {}


def generate(seed, public, private, links):
    """Packages scattered over the sources. Returns their requirements, and each file's source by its hash."""
    chance, requirements, sources = random.Random(seed), [], {}
    tags = ["py3-none-any", "py3-none-manylinux_2_17_x86_64"]
    for name in (f"p{number}" for number in range(12)):
        holders = chance.sample([public, *private, *([links] if links else [])], chance.randint(1, 3))
        for holder in holders:
            for version in ["1.0", *chance.sample(["1.0+cpu", "1.1", "2.0", "3.0"], chance.randint(0, 2))]:
                content, tag = {f"{name}.py": f"# {chance.random()}"}, chance.choice(tags)
                if holder is links:
                    path = wheels.wheel(links, name, version, content, tag=tag)
                else:
                    day = "2025-01-01" if holder is public or chance.random() < 0.3 else None
                    path = holder.add(name, version, content, tag=tag, day=day)
                sources[sha256(path)] = holder
        requirements.append(name + chance.choice(["", "", "<2", "==1.0", "!=3.0"]))
    return requirements, sources


def installed_by(tool, requirements, options, env, target):
    """The hash of the file that the real tool installs for each package."""
    if tool == "pip":
        command = [sys.executable, "-m", "pip", "download", "-q", "--no-cache-dir", f"--dest={target}"]
        subprocess.run([*command, *options, *requirements], env=env, check=True)
        return {path.name.partition("-")[0]: sha256(path) for path in target.iterdir()}
    command = [
        find_uv_bin(),
        "pip",
        "compile",
        "-",
        "--generate-hashes",
        "--no-cache",
        "--no-config",
        *options,
    ]
    text = subprocess.check_output(command, input="\n".join(requirements), env=env, text=True)
    return dict(re.findall(r"^(\w+)==.*\n +--hash=sha256:(\w+)", text, re.MULTILINE))


@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(n, marks=pytest.mark.matrix) for n in range(2, 20))])
@pytest.mark.parametrize("tool", ["pip", "uv", "uv, best match"])
def test_generated_indexes_give_what_the_real_tool_gives(tiny, index, indexes, tmp_path, tool, seed):
    (links := tiny.root / "wheels").mkdir()
    requirements, sources = generate(seed, index, indexes, links if tool == "pip" else None)
    if tool == "pip":
        if seed % 2:
            unhashed(indexes[0])
        options = [*(f"--extra-index-url={each.url}" for each in indexes), f"--find-links={links}"]
        tiny.write("requirements.txt", "\n".join([*options, *requirements]))
    else:
        tiny.env |= {"UV_INDEX": " ".join(each.url for each in indexes), "UV_DEFAULT_INDEX": index.url}
        tiny.env |= {"UV_INDEX_STRATEGY": "unsafe-best-match"} if "best" in tool else {}
        tiny.write("requirements.txt", "\n".join(requirements))
        options = []
    expected = installed_by(tool, requirements, options, tiny.env, tmp_path / "downloaded")
    pins, _ = tiny.matrix(TINY, FILE).lock(STACK)
    assert len(expected) == 12
    for name, wanted in expected.items():
        assert wanted in pins[name].hashes, name
        assert {sources[each] for each in pins[name].hashes} == {sources[wanted]}, name


def test_a_date_bounds_versions_within_the_origin_and_never_picks_it(tiny, index, indexes):
    index.add("lib", "1.0")
    indexes[0].add("lib", "2.0", PRIVATE, day="2025-07-01")
    tiny.write("requirements.txt", f"--extra-index-url {indexes[0].url}\nlib\n")
    with pytest.raises(InputError, match=r"(?s)lib 2.0 \(2025-07-01\).*`dates: {lib: 2025-07-01}`"):
        tiny.matrix(TINY, FILE).lock(STACK)
    older = indexes[0].add("lib", "0.5", PRIVATE)
    assert tiny.lock(STACK)[0]["lib"].hashes == (sha256(older),)


@pytest.mark.parametrize("stated", [True, False], ids=["with hashes", "without hashes"])
@pytest.mark.parametrize("setting", ["UV_INDEX", "PIP_EXTRA_INDEX_URL"])
def test_a_copy_of_a_dated_file_takes_its_date(tiny, index, indexes, setting, stated):
    for version, day in [("1.0", "2025-01-01"), ("2.0", "2025-07-01"), ("3.0", "2025-08-01")]:
        indexes[0].add_file("lib", index.add("lib", version, day=day), day=None)
    if not stated:
        unhashed(indexes[0])
    tiny.env[setting] = indexes[0].url
    pin = tiny.matrix(TINY, WORKLOAD % "packages: [lib]").lock(STACK)[0]["lib"]
    assert (pin.version, pin.undated) == ("1.0", False)


def test_a_private_file_named_like_a_later_public_one_is_taken(tiny, index, indexes):
    index.add("lib", "1.0", day="2025-07-01")
    private = indexes[0].add("lib", "1.0", PRIVATE, day=None)
    unhashed(indexes[0])
    tiny.matrix(TINY, WORKLOAD % f"indexes: ['{indexes[0].url}'], packages: [lib]")
    assert tiny.lock(STACK)[0]["lib"].hashes == (sha256(private),)


def test_a_private_dependency_replaces_the_stacks_public_package_when_an_index_is_added(tiny, index, indexes):
    index.add("lib", "1.0")
    index.add("tool", "1.0", requires=["lib"])
    tiny.matrix(TINY, "packages: [tool]\n", WORKLOAD % "env: {}").lock(STACK)
    private = indexes[0].add("lib", "0.9", PRIVATE, day=None)
    tiny.matrix(TINY, "packages: [tool]\n", WORKLOAD % f"indexes: ['{indexes[0].url}']")
    assert tiny.open().locks(STACK).state == "stale"
    assert tiny.lock(STACK)[0]["lib"].hashes == (sha256(private),)


def test_a_locked_private_package_stays_when_a_newer_public_one_appears(tiny, index, indexes):
    private = indexes[0].add("lib", "1.0", PRIVATE, day=None)
    index.add("other", "1.0")
    tiny.write("requirements.txt", f"--extra-index-url {indexes[0].url}\nlib\n")
    tiny.matrix(TINY, FILE).lock(STACK)
    index.add("lib", "9.0")
    tiny.write("requirements.txt", f"--extra-index-url {indexes[0].url}\nlib\nother\n")
    assert tiny.lock(STACK)[0]["lib"].hashes == (sha256(private),)


@pytest.mark.parametrize("status", [401, 403])
def test_an_index_that_refuses_the_login_is_not_skipped(tiny, index, indexes, status):
    index.add("lib", "1.0")
    indexes[0].fault = lambda request: request.reply(status)
    with pytest.raises(JaxstackError, match=f"HTTP {status}"):
        tiny.matrix(TINY, WORKLOAD % f"indexes: ['{indexes[0].url}'], packages: [lib]").lock(STACK)


@pytest.mark.parametrize("option", ["--no-index\n-f wheels", "--index-url {url}"])
def test_a_files_own_index_never_falls_back_to_the_public_one(tiny, index, indexes, option):
    index.add("lib", "2.0")
    index.add("helper", "1.0")
    private = indexes[0].add("lib", "1.0", requires=["jax", "helper"], day=None)
    (tiny.root / "wheels").symlink_to(indexes[0].folder)
    tiny.write("requirements.txt", option.format(url=indexes[0].url) + "\nlib\n")
    with pytest.raises(InputError, match="helper"):
        tiny.matrix(TINY, FILE).lock(STACK)
    assert not [name for name in index.downloads() if name.startswith(("helper", "lib"))]
    indexes[0].add("helper", "0.1", day=None)
    pins, _ = tiny.lock(STACK)
    assert (pins["lib"].hashes, pins["helper"].version, pins["jax"].version) == (
        (sha256(private),),
        "0.1",
        "1.0.0",
    )


def test_a_hash_picks_the_file_and_a_wrong_one_is_an_error(tiny, index):
    plain = index.add("lib", "1.0")
    index.add("lib", "1.0", tag="cp312-cp312-manylinux_2_17_x86_64")
    url = f"{index.url.replace('simple', 'files')}/{plain.name}"
    tiny.matrix(TINY, FILE)
    for line in ("lib==1.0", f"lib @ {url}"):
        tiny.write("requirements.txt", f"{line} --hash=sha256:{sha256(plain)}")
        assert tiny.lock(STACK)[0]["lib"].hashes == (sha256(plain),)
        tiny.write("requirements.txt", f"{line} --hash=sha256:{'0' * 64}")
        with pytest.raises(InputError, match="`--hash` allows"):
            tiny.lock(STACK)


@pytest.mark.parametrize(
    ("option", "wanted"),
    [
        ("", "lib-2.0.tar.gz"),
        ("--only-binary :all:", "lib-1.0-py3-none-any.whl"),
        ("--prefer-binary", "lib-1.0-py3-none-any.whl"),
        ("--prefer-binary\nlib>1", "lib-2.0.tar.gz"),
        ("--no-binary lib\nlib<2", "lib-1.0.tar.gz"),
        ("--no-binary :all:\nlib<2", "lib-1.0.tar.gz"),
    ],
)
def test_the_options_on_binaries_are_honoured(tiny, index, option, wanted):
    index.add("lib", "1.0")
    for version in ("1.0", "2.0"):
        files = {"PKG-INFO": f"Metadata-Version: 2.2\nName: lib\nVersion: {version}\n", "setup.py": ""}
        index.add_file("lib", wheels.sdist(index.folder, "lib", version, files))
    tiny.write("requirements.txt", f"{option}\nlib\n")
    pin = tiny.matrix(TINY, FILE).lock(STACK)[0]["lib"]
    allowed = {path.name for path in index.folder.iterdir() if sha256(path) in pin.hashes}
    assert allowed == {wanted} | ({"lib-1.0.tar.gz"} if option == "--prefer-binary" else set())


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("requirements.txt", "lib --config-settings=a=b", "cannot honour --config-settings"),
        ("requirements.txt", "--require-hashes\nlib", "this line has no --hash"),
        ("requirements.txt", "-f nowhere", "there is no nowhere"),
        ("requirements.txt", "lib --extra-index-url http://host/", "Give it its own line"),
        (
            "pyproject.toml",
            '[project]\nname = "a"\n[tool.uv]\nno-sources = true',
            "no-sources",
        ),
        ("pyproject.toml", '[project]\nname = "a"\n[[tool.poetry.source]]\nname = "x"', "only poetry knows"),
        ("pyproject.toml", '[project]\nname = "a"\ndependencies = 3', "mistyped"),
        ("environment.yml", "dependencies: [jax]", "is a conda environment"),
    ],
)
def test_what_cannot_be_honoured_is_an_error(tiny, name, text, message):
    tiny.write(name, text)
    with pytest.raises(InputError, match=message):
        tiny.matrix(TINY, WORKLOAD % f"requirements: [{name}]").lock(STACK)


@pytest.mark.parametrize("entry", ["requirements: [pyproject.toml]", "packages: [.]"])
def test_uvs_tables_name_sources_indexes_and_overrides(tiny, index, indexes, entry):
    for name in ("lib", "fork", "member", "untied"):
        index.add(name, "5.0")
    index.add("old", "1.0")
    private = indexes[0].add("lib", "1.0", PRIVATE, requires=["old>1"], day=None)
    indexes[0].add("untied", "9.0", day=None)
    tiny.write("fork/pyproject.toml", '[project]\nname = "fork"\nversion = "1"\n')
    tiny.write("packages/m/pyproject.toml", '[project]\nname = "member"\nversion = "1"\n')
    tiny.write(
        "pyproject.toml",
        f"""
        [project]
        name = "app"
        version = "1"
        dependencies = ["lib", "fork>=1", "member", "untied"]
        [tool.uv]
        override-dependencies = ["old==1.0"]
        workspace = {{members = ["packages/*"]}}
        index = [{{name = "ours", url = "{indexes[0].url}", explicit = true}}]
        [tool.uv.sources]
        lib = [{{index = "ours", marker = "sys_platform == 'linux'"}}]
        fork = {{path = "fork"}}
        member = {{workspace = true}}
        """,
    )
    assert tiny.matrix(TINY, WORKLOAD % entry).lock(STACK)[0]["lib"].hashes == (sha256(private),)
    wanted = {"fork": "file:fork", "member": "file:packages/m", "untied": "5.0", "old": "1.0"}
    assert tiny.pins(STACK).items() >= wanted.items()


@pytest.mark.integration
def test_a_substitute_in_a_lock_from_0_2_0_is_found(tiny, index, indexes):
    index.add("lib", "1.0")
    tiny.matrix(TINY, WORKLOAD % "packages: [lib]").lock(STACK)
    path = tiny.root / "images" / STACK / "requirements.txt"
    path.write_text(old := re.sub(r"# settings: .*\n", "", path.read_text()))
    tiny.matrix(TINY, WORKLOAD % f"packages: [lib], indexes: ['{indexes[1].url}']")
    tiny.run("build", "--no-test", STACK)
    assert path.read_text() == old
    tiny.lock(STACK)
    assert re.subn(r"# settings: .*\n", "", path.read_text()) == (old, 1)
    path.write_text(old)

    private = indexes[0].add("lib", "1.0", PRIVATE, day=None)
    tiny.matrix(TINY, WORKLOAD % f"packages: [lib], indexes: ['{indexes[0].url}']")
    assert "held a substitute: lib==1.0" in tiny.run("build", "--locked", STACK, status=1).stderr
    assert "stale" in tiny.run("lock", "--check", STACK, status=1).stdout
    indexes[0].fault = lambda request: request.reply(500)
    assert "was not checked" in tiny.lock(STACK)[1]
    indexes[0].fault = None
    pins, said = tiny.lock(STACK)
    assert ("held a substitute" in said, pins["lib"].hashes) == (True, (sha256(private),))


def test_a_packages_own_date_is_named_where_it_hides_a_release(tiny, index):
    index.add("lib", "1.0", day="2024-01-01")
    index.add("lib", "2.0", day="2025-01-01")
    tiny.matrix(TINY, WORKLOAD % "packages: [lib>=2], dates: {lib: 2024-06-01}")
    said = tiny.run("lock", STACK, status=2).stderr
    assert ("Set `dates: {lib: 2025-01-01}`" in said, "as_of" in said) == (True, False)


@pytest.mark.integration
@pytest.mark.parametrize("secret", ["MADE/UP+pw==", "made@up#p w:1?"])
@pytest.mark.parametrize("place", ["login", "path", "query"])
def test_a_variables_value_is_used_and_never_stored_or_printed(tiny, indexes, tmp_path, place, secret):
    server = indexes[0]
    wheel = server.add("lib", "1.0", {"lib.py": f"# {tmp_path}"})
    host = server.url.removeprefix("http://").removesuffix("/simple")
    server.login = f"me:{secret}" if place == "login" else None

    def serve(request):
        is_there = secret in unquote(request.path) and "gone" not in request.path
        return place != "login" and request.reply(*((200, wheel.read_bytes()) if is_there else (404,)))

    server.fault = serve
    url = {
        "login": f"http://me:${{TOKEN}}@{host}/files/%s",
        "path": f"http://{host}/${{TOKEN}}/%s",
        "query": f"http://{host}/files/%s?token=${{TOKEN}}",
    }[place]
    tiny.env["TOKEN"] = secret
    tiny.write("requirements.txt", f"lib @ {url % wheel.name}")
    runs = [tiny.matrix(TINY, FILE).run("build", "--no-test", STACK), tiny.run("render")]
    image = tiny.open().built(STACK).image
    texts = [path.read_bytes() for path in tiny.root.glob("images/*/*")]
    for layer in image.layers[2:]:
        with layer.open_tar() as archive:
            texts.append(archive.read())
    tiny.write("requirements.txt", f"gone @ {url % 'gone-1-py3-none-any.whl'}")
    runs.append(tiny.run("lock", status=1))
    texts += [(run.stdout + run.stderr).encode() for run in runs]
    for spelling in (secret, quote(secret), quote(secret, safe=""), secret[:7]):
        assert not [text[-300:] for text in texts if spelling.encode() in text]
