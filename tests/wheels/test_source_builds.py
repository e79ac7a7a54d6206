"""A wheel that is built from source is the one that an empty cache would give, or there is an error."""

import os
from contextlib import closing

import pytest

from jaxstack.oci.registry import Repository
from jaxstack.oci.upload import Uploader
from support.backend import add_maker, write_project
from support.doctor import add_doctor
from support.index import Index
from support.project import TINY, Folder

pytestmark = pytest.mark.integration

STACK = "jax1.0.0-cpu-w"
TOOLS = "cat /opt/venv/lib/*/site-packages/ours/tools"


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    with closing(Index(tmp_path_factory.mktemp("index"), forward=True)) as index:
        index.add_jax()
        index.add_jax("2.0.0", day="2025-02-01")
        index.add("helper", "1")
        add_maker(index)
        yield index


def workload(folder, settings=""):
    return folder.matrix(TINY, f"workloads: {{w: {{stacks: '*', packages: [.], {settings}}}}}")


@pytest.fixture
def project(tiny):
    return workload(write_project(tiny, "ours"))


def test_the_tools_follow_their_dates_their_constraints_and_the_images_jax(project):
    assert project.shell(STACK, TOOLS) == "maker 2, helper 1, jax 1.0.0"
    assert workload(project, "dates: {maker: 2025-02-01}").shell(STACK, TOOLS).startswith("maker 1")
    text = (project.root / "pyproject.toml").read_text()
    project.write("pyproject.toml", f"{text}tool.uv.build-constraint-dependencies = ['maker<2']\n")
    assert workload(project).shell(STACK, TOOLS).startswith("maker 1")
    project.write("pyproject.toml", text.replace('"maker",', '"maker>2",'))
    assert project.shell(STACK, TOOLS).startswith("maker 3")
    project.write("pyproject.toml", text.replace('"jax"', '"jax>=2"'))
    assert "cannot be met with the stack's jax" in project.run("build", STACK, status=2).stderr


def test_diff_and_the_digest_see_a_packages_code_and_no_other_file(project, registry, cache):
    project.write("stamp", "")
    first = project.image(STACK)
    project.write("NOTES.md", "to do")
    assert project.image(STACK).digest == first.digest
    Uploader(Repository(f"{registry}/local")).upload(first)
    published = f"{registry}/local@{first.digest}"
    assert project.json("diff", published, STACK)["packages"] == []
    assert project.json("diff", f"images/{STACK}/requirements.txt", STACK)["packages"] == []
    project.write("ours/__init__.py", "edited = True")
    assert [change["name"] for change in project.json("diff", published, STACK)["packages"]] == ["ours"]
    found = project.json("diff", "--packages-only", published, STACK)
    assert (found["packages"], found["not_compared"]) == ([], ["ours"])


def test_a_shallow_clone_that_lacks_the_tag_is_refused(project, tmp_path, index):
    for command in (["init"], ["add", "."], ["commit", "-m", "1"], ["tag", "v2"]):
        project.git(*command)
    project.git("commit", "--allow-empty", "-m", "2")
    clone = Folder(tmp_path / "clone", project.cache, index)
    clone.git("clone", "--depth=1", f"file://{project.root}", ".")
    assert "is a shallow clone that lacks them" in clone.run("build", STACK, status=2).stderr
    clone.git("fetch", "--deepen=1", "--tags")
    assert clone.shell(STACK, "cd /opt/venv/lib/*/site-packages; ls -d ours-*") == "ours-2.dist-info\n"


def test_a_pointer_or_a_login_stops_the_build_only_if_it_is_in_the_wheel(project):
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 4\n"
    login = f"run('pip install -i https://ci:{os.urandom(4).hex()}@host lib')"
    project.write("docs/demo.gif", pointer)
    project.write("docs/install.py", login)
    project.image(STACK)
    for text, words in ((pointer, "is a Git LFS pointer"), (login, "has a URL with a login")):
        project.write("ours/data.py", text)
        assert f"ours/data.py, in the wheel of ours, {words}" in project.run("build", STACK, status=2).stderr


def with_own_backend(project, code):
    text = (project.root / "pyproject.toml").read_text()
    project.write("pyproject.toml", text.replace('= "maker"', '= "own", backend-path = ["."]'))
    project.write("own.py", f"import os, time\nfrom maker import build_wheel\n{code}")


def test_the_hosts_variables_and_git_settings_change_nothing(project, tmp_path):
    library = write_project(Folder(tmp_path / "library", project.cache), "theirs")
    for command in (["init"], ["add", "."], ["commit", "-m", "1"]):
        library.git(*command)
    with_own_backend(project, "assert 'WITH_GPU' not in os.environ")
    project.write("requirements.txt", "theirs @ git+https://git.invalid/library")
    settings = f'[core]\nautocrlf = true\n[url "file://{tmp_path}/"]\ninsteadOf = https://git.invalid/\n'
    project.env |= {"WITH_GPU": "1", "GIT_CONFIG_GLOBAL": str(project.write("../gitconfig", settings))}
    script = "grep -c $'\\r' /opt/venv/lib/*/site-packages/theirs/__init__.py || true"
    assert workload(project, "requirements: [requirements.txt]").shell(STACK, script) == "0\n"


@pytest.mark.matrix
def test_xpk_finds_a_teammates_image_though_no_two_wheels_are_alike(project, tmp_path, index, registry):
    with_own_backend(project, "open('ours/at.py', 'w').write(str(time.time()))")
    options = ["--registry", f"{registry}/{os.urandom(4).hex()}"]
    add_doctor(index)
    teammate = workload(project, "device_packages: {cpu: [doctor]}").with_own_cache(tmp_path / "cache", STACK)
    own = teammate.image(STACK)
    published = project.json("build", STACK, "--push", *options)[STACK]["digest"]
    job = ["--", "--workload", "w", "--device-type", "n2-standard-4-1", "--command", "true"]
    assert own.digest != published
    assert published in teammate.run("xpk", STACK, *options, *job).stdout
