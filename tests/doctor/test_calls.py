"""How files of calls are found, run and judged. Made-up releases of einops stand for any library."""

import re
from pathlib import Path
from textwrap import dedent

import pytest
from doctor.environments import package

from jax_doctor.checks import CHECKS
from jax_doctor.checks.libraries import EXERCISES

EINOPS = """
    import jax.numpy as jnp
    def rearrange(values, pattern, two): return values.reshape(16, 4, 2).transpose(2, 0, 1)
    def repeat(values, pattern): return jnp.stack([values] * 3, -1)
    def reduce(values, pattern, how): return values.mean((0, 2, 3))
    def wrapped(function): return lambda *arguments, **keywords: function(*arguments, **keywords)
"""


def einops(layer, change=""):
    return package(layer, "einops==1", {"einops/__init__.py": dedent(EINOPS) + dedent(change)})


def with_calls(stack, folder, **files):
    for name, code in files.items():
        (folder / f"{name}.py").write_text(dedent(code))
    return stack.setting(JAX_DOCTOR_CALLS=folder)


def test_every_file_is_a_documented_check_of_its_own():
    manual = (Path(__file__).parents[2] / "docs/check/calls.md").read_text()
    documented = set(re.findall(r"^\| `([\w-]+)`", manual.partition("\n## The calls")[2], re.MULTILINE))
    assert {exercise.name for exercise in EXERCISES} == documented
    assert all(exercise.header.needs for exercise in EXERCISES)
    assert len({check.name for check in CHECKS}) == len(CHECKS)


@pytest.mark.parametrize(
    "change",
    [
        "del repeat\ndef __getattr__(name): raise AttributeError(name)",
        "rearrange = wrapped(lambda values, pattern: values)",
        "@wrapped\ndef repeat(values, pattern, axes): pass",
    ],
    ids=["name", "keyword", "argument count"],
)
def test_another_api_is_unverified(stack, layer, change):
    result = stack.layered(einops(layer, change)).check("einops")
    assert result.status == "unverified"
    assert "another API than that of einops 1" in result.summary


def test_a_wrong_keyword_inside_a_library_fails(stack, layer):
    change = "import jax\nrepeat = wrapped(lambda values, pattern: jax.jit(abs, gone=True))"
    result = stack.layered(einops(layer, change)).check("einops")
    assert (result.status, result.packages) == ("fail", ("einops",))


def test_a_crash_costs_no_other_result_and_only_warns_of_a_library_that_another_brought(stack, layer):
    einops(layer, "import os; os.abort()")
    package(layer, "vision==1", requires=["einops"])
    before, crashed, after = stack.layered(layer).checks("chex", "einops", "jax-scipy")
    assert (before.status, crashed.status, after.status) == ("pass", "warn", "pass")
    assert "SIGABRT" in crashed.summary
    assert "only for vision" in crashed.summary


def test_a_library_is_not_blamed_for_an_earlier_one_and_writes_nothing_outside(stack, layer, tmp_path):
    change = """
        import jax.scipy.linalg, pathlib
        jax.scipy.linalg.cho_solve = lambda factor, product: product
        pathlib.Path.home().joinpath(".einops").touch()
        pathlib.Path("einops.log").touch()
    """
    (home := tmp_path / "home").mkdir()
    environment = stack.layered(einops(layer, change)).setting(HOME=home).within("--chdir", home)
    assert [result.status for result in environment.checks("einops", "jax-scipy")] == ["pass", "pass"]
    assert not list(home.iterdir())


def test_a_library_that_needs_a_single_device_passes(stack, layer):
    change = "import jax\nassert jax.device_count() == 1"
    assert stack.layered(einops(layer, change)).check("einops").status == "pass"


def test_gcsfs_fails_only_if_it_is_installed_and_broken(stack, layer):
    package(layer, "gcsfs==1", {"gcsfs/__init__.py": "from fsspec import gone"})
    broken, orbax = stack.layered(layer).checks("gcsfs", "orbax")
    assert (broken.status, orbax.status) == ("fail", "pass")
    assert "gcsfs" in broken.packages
    assert "gcsfs" not in orbax.summary
    absent, orbax = stack.checks("gcsfs", "orbax")
    assert "does not apply" in absent.summary
    assert (orbax.status, orbax.summary.splitlines()[1]) == (
        "pass",
        "gs:// paths need gcsfs, which is not installed",
    )


def test_a_users_calls_pass_or_fail_by_their_own_names(stack, layer):
    environment = with_calls(
        stack,
        layer,
        _shared="SCALE = 2",
        # Its name must not shadow the library, and Windows editors start a file with this mark.
        optax='''\ufeff"""Our loss."""
import optax
from _shared import SCALE
from jax_doctor.calls import Note, transforms
NEEDS = ["optax"]
def loss():
    transforms(lambda x: optax.l2_loss(SCALE * x), 2)
    return Note("it is smooth")
''',
        slope="""
            import jax
            from jax_doctor.calls import transforms
            def slope(): transforms(jax.lax.stop_gradient, forward=False)
        """,
        typo="import jax\njax.jot",
    )
    loss, slope, typo = environment.checks("user-optax", "user-slope", "user-typo")
    assert (loss.status, loss.summary) == ("pass", "our loss works with optax 0.2.5\nit is smooth")
    assert (slope.status, slope.packages) == (typo.status, typo.packages) == ("fail", ())
    assert "the reverse derivative is 0.0" in slope.summary
    assert "typo.py fails: AttributeError" in typo.summary
    assert not (layer / "__pycache__").exists()


def test_a_users_mistakes_are_reported(empty, layer):
    files = {"syntax": "def (", "needs": "NEEDS = 'optax'", "absent": "NEEDS = ('optax',)"}
    syntax, needs, absent = with_calls(empty, layer, **files).checks(*(f"user-{name}" for name in files))
    assert (syntax.status, needs.status, absent.status) == ("fail", "fail", "unverified")
    assert "line 1" in syntax.summary
    assert "NEEDS must be a tuple" in needs.summary
    assert "needs optax" in absent.summary
    result = empty.setting(JAX_DOCTOR_CALLS=layer / "nowhere").check("user-calls")
    assert result.status == "fail"
    assert "nowhere" in result.summary
