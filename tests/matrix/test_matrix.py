"""Reading stacks.yaml."""

from pathlib import Path

import pytest

from jaxstack import matrix
from jaxstack.errors import InputError
from support.project import CHECKOUT

CLEAN = """\
python: "3.12"
packages: [flax]
devices: [cpu, tpu]
jax:
  "0.7.0": {as_of: 2025-08-09}
  "0.10.0": {as_of: 2026-05-01}
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    folder = tmp_path / "mes données"
    folder.mkdir()
    monkeypatch.chdir(folder)

    def load(content):
        Path("stacks.yaml").write_bytes(content.encode() if isinstance(content, str) else content)
        return matrix.load(Path("stacks.yaml"))

    return load


def test_the_shipped_matrix_has_cuda13_only_where_it_exists():
    shipped = matrix.load(CHECKOUT / "stacks.yaml")
    assert len(shipped.stacks) == 22
    assert [stack.jax for stack in shipped.select(["*-cuda13"])] == ["0.7.2", "0.8.3", "0.10.1", "0.12.1"]


def test_only_jax_is_required(load):
    stack = load("jax: 0.7.0").one("jax0.7.0-tpu")
    assert (stack.python, str(stack.platform), stack.base.debian) == ("3.12", "linux/amd64", "trixie")
    assert stack.parent.name == "jax0.7.0-cpu"


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        CLEAN.replace('"', ""),
        CLEAN.replace('"0.10.0"', "0.10"),
        CLEAN.replace('"0.7.0"', "v0.7.0"),
        CLEAN.replace("[cpu, tpu]", "[CPU, Tpu]"),
        CLEAN.replace("[flax]", "flax"),
        CLEAN.replace("2025-08-09", "2025/8/9"),
        CLEAN.replace("2025-08-09", "20250809"),
        CLEAN.replace("2025-08-09", "2025-08-09 00:00:00"),
        "---\nx-day: &day {as_of: 2025-08-09, python: 3.13}\n"
        + CLEAN.replace("as_of: 2025-08-09", "<<: *day, python: 3.12"),
        CLEAN + "workloads:\napt:\n",
    ],
)
def test_a_file_as_people_save_it_means_the_same(load, content):
    assert load(content).stacks == load(CLEAN).stacks


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("packages:", "pakages:", "stacks.yaml:2: unknown key `pakages`. Did you mean `packages`?"),
        ("devices:", "Devices:", "stacks.yaml:3: unknown key `Devices`. Did you mean `devices`?"),
        ("{as_of: 2026", "{asof: 2026", "stacks.yaml:6: unknown key `asof`. Did you mean `as_of`?"),
        ('"0.10.0"', "0.7.0", "stacks.yaml:6: `0.7.0` is repeated (first on line 5)"),
        ('"0.10.0"', "0.7", "stacks.yaml:6: jax0.7.0-cpu is already defined at stacks.yaml:5"),
        ('"0.10.0"', "latest", "stacks.yaml:6: `latest` is not a version"),
        ("tpu]", "cuda21]", "stacks.yaml:3: devices: `cuda21` is not a known device. Did you mean `cuda1"),
        ('"3.12"', "3.20", "stacks.yaml:1: python: `3.20` is not a known Python version"),
        ("2025-08-09", "08/09/2025", "stacks.yaml:5: jax.0.7.0.as_of: `08/09/2025` is not a day"),
        ("2025-08-09", "2025-02-30", "is not a date"),
        ("2025-08-09", "2025-08-09, cuda_plugin: 0.7.0", "stacks.yaml:5: `cuda_plugin` is set, but none"),
        ("[flax]", "[flax>=1,<2]", "a comma ends the item"),
        ("[flax]", '["flax\\n--index-url x"]', "must be one line"),
        ("packages: [flax]", "apt: ['git; rm -rf /']", "is not a Debian package"),
        ("packages: [flax]", 'env: {A: "1\\nRUN id"}', "has a line break"),
        ("packages: [flax]", "env: {LD_PRELOAD: x.so}", "stacks.yaml:2: an image may not set LD_PRELOAD"),
        ("packages: [flax]", "env: {PATH: /x}", "off PATH"),
        ("packages: [flax]", "base: {debian: trixie, image: x}", "either `debian` or `image`"),
        ("packages: [flax]", "registry: host/name:tag", "with no tag"),
        ("packages: [flax]", "workloads: {w: {stacks: [jax0.7.0-tup]}}", "stacks.yaml:2: there is no stack"),
        ("packages: [flax]", "workloads: {w: {}}", "`workloads.w.stacks` is required"),
        ("packages: [flax]", "workloads: {w: {stacks: '*', copy: {a: b}}}", "must be an absolute path"),
        ("packages: [flax]", "workloads: {rev2: {stacks: '*'}}", "not ending in revN"),
        ("packages: [flax]", "moving_tags: maybe", "stacks.yaml:2: moving_tags: `maybe` is neither true"),
        ("packages: [flax]", "workloads: {w: {stacks: '*', check_timeout: 0}}", "seconds above 0"),
        ("packages: [flax]", "dates: {flax: any, Flax: 2025-01-01}", "`flax` is repeated, as `Flax`"),
        ("packages: [flax]", "run: [{echo a: b}]", "run: expected text. Quote a value"),
        ("packages: [flax]", "entrypoint: python", "entrypoint: expected a list"),
        ("packages: [flax]", "env: [A=1]", "env: expected keys with values"),
        ("[cpu, tpu]", "[]", "has no devices"),
        ('  "0.10.0"', '\t"0.10.0"', "Indent with spaces"),
        ("python: ", "python:\N{NO-BREAK SPACE}", "Line 1 has a no-break space"),
        ("[flax]", "[flax", "not valid YAML"),
        (CLEAN, "", "`jax` is required"),
        (CLEAN, "- a", "expected keys with values"),
    ],
)
def test_a_mistake_is_named_with_its_line(load, old, new, message):
    with pytest.raises(InputError) as error:
        load(CLEAN.replace(old, new))
    assert message in str(error.value)


def test_another_encoding_is_named(load):
    with pytest.raises(InputError, match=r"stacks.yaml:7: .* Save the file as UTF-8"):
        load((CLEAN + "# café au lait").encode("cp1252"))


@pytest.mark.parametrize(
    ("content", "limit"),
    [
        (CLEAN + "#" * 300_000, "256 KiB"),
        ("jax: " + "[" * 5000, "12 deep"),
        ("jax: &a {<<: *a}", "12 deep"),
        (
            "x-0: &a0 [1]\n" + "".join(f"x-{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(9)),
            "100,000 values",
        ),
        ("jax: [" + ",".join(f"1.0.{n}" for n in range(2000)) + "]", "5,000 stacks"),
    ],
    ids=["size", "depth", "loop", "anchors", "stacks"],
)
def test_input_past_a_limit_is_refused(load, content, limit):
    with pytest.raises(InputError, match=limit):
        load(content)


def test_a_mistyped_stack_gets_the_nearest_name(load):
    with pytest.raises(InputError, match=r"Did you mean `jax0.7.0-tpu`\?"):
        load(CLEAN).one("jax0.70-tpu")


def test_sections_add_to_lists_and_replace_single_values(load):
    loaded = load(
        CLEAN.replace("2025-08-09", "2025-08-09, python: 3.13, packages: [optax]")
        + "workloads: {w: {stacks: ['*7*'], apt: [git, libgl1], device_packages: {tpu: [tpu-info]}}}"
    )
    tpu, cpu = loaded.select(["jax0.7.0-tpu-w", "jax0.7.0-cpu-w"])
    assert (tpu.python, tpu.packages, tpu.workload_apt) == (
        "3.13",
        ("flax", "optax", "tpu-info"),
        ("libgl1",),
    )
    assert cpu.packages == ("flax", "optax")
    assert loaded.one("jax0.10.0-cpu").python == "3.12"
