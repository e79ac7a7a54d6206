"""Faults between installed packages. The packages are made up, over a jax that only has to start."""

import json
import sysconfig
from dataclasses import replace
from pathlib import Path

import pytest
from doctor.environments import package, shared_library, wheels

JAX = """
    class Sum(int):
        def sum(self): return 10
    def jit(function): return lambda values: function(Sum())
    def local_devices(): return []
"""
BASE = """
    import enum
    def scale(x, *, by=1): pass
    class Layer:
        def __init__(self, width): pass
    class Space(enum.Enum):
        FAST = 1
        def __call__(self, shape, dtype): pass
"""


@pytest.fixture
def having(empty, layer):
    package(layer, "jax==0.7.0", {"jax/__init__.py": JAX})
    package(layer, "numpy==2.0", {"numpy/__init__.py": "int32 = 0\ndef arange(n, dtype): pass"})
    package(layer, "base==2", {"base/__init__.py": BASE})

    def install(code="", files=None, requires=("jax", "base")):
        package(layer, "app==1", {"app/__init__.py": code, **(files or {})}, requires)
        return empty.layered(layer)

    return install


@pytest.mark.parametrize(
    ("first", "user", "requires", "status"),
    [
        ("import chex", "from app.core import x", (), "fail"),
        ("from base import gone", "from . import (\n  core,\n)", (), "fail"),
        ("import chex", "def f():\n  from app.core import x", (), "pass"),
        ("import chex", "import app.core", ('chex; extra == "all"',), "pass"),
        ("import alpha", "import app.core", ('alpha-fork; extra == "all"',), "pass"),
        ("try: import chex\nexcept ImportError: pass", "import app.core", (), "pass"),
    ],
    ids=["undeclared", "stale", "a small part", "an extra", "perhaps an extra", "guarded"],
)
def test_a_package_fails_if_most_of_it_cannot_be_imported(having, first, user, requires, status):
    files = {"app/core.py": first, "app/model.py": f"{user}\n{'#' * 500}", "app/train.py": "raise SystemExit"}
    report = having(files=files, requires=("jax", "base", *requires)).check("removed-apis")
    assert report.status == status
    assert report.missing == (("chex",) if status == "fail" and "chex" in first else ())


def test_a_module_that_shares_its_name_with_its_class_is_still_a_module(having, layer):
    files = {
        "bio/__init__.py": "from bio.Writer import Writer",
        "bio/Writer.py": "class Writer: pass\nSelect = 1",
    }
    package(layer, "bio==1", files)
    report = having("def f():\n  from bio.Writer import Select", requires=("jax", "bio")).check(
        "removed-apis"
    )
    assert report.status == "pass"


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("import base\ndef f(): base.gone()", "base.gone does not exist"),
        ("def f():\n  from base import gone", "base.gone does not exist"),
        ("def f():\n  import base.gone", "base.gone does not exist"),
        ("from base import Space\ndef f(): Space.SLOW", "base.Space.SLOW does not exist"),
        ("from base import scale\ndef f(): scale(1, factor=2)", "takes no keyword `factor`"),
        ("import base\ndef f(): base.Layer(size=2)", "takes no keyword `size`"),
        ("try:\n  from base import gone\nexcept ImportError:\n  gone = None", "silently caught"),
    ],
)
@pytest.mark.parametrize("requires", [["jax", "base"], ["base"]])
def test_a_name_that_another_package_lacks_is_a_warning(having, code, message, requires):
    result = having(code, requires=requires).check("removed-apis")
    assert (result.status, result.packages) == ("warn", ("app", "base"))
    assert message in result.summary


@pytest.mark.parametrize(("body", "status"), [("base.gone()", "fail"), ("x and base.gone()", "warn")])
def test_a_broken_helper_that_much_of_the_library_calls_fails(having, body, status):
    callers = "".join(f"def f{number}(x): return helper(x)\n" for number in range(10))
    files = {"app/maths.py": f"import base\ndef helper(x): return {body}"}
    assert having(f"from app.maths import helper\n{callers}", files).check("removed-apis").status == status


def test_a_library_that_declares_no_requirements_fails_without_them(having):
    result = having("import tensorflow_probability", requires=[]).check("imports")
    assert (result.status, result.missing) == ("fail", ("tensorflow-probability",))


def test_a_subpackage_may_need_a_plugin_of_another_package(having):
    assert having("", {"app/extra/__init__.py": "import base.plugin"}).check("imports").status == "pass"


def test_sound_and_unreached_code_gets_one_line(having):
    code = """
        import base
        from app import used
        try:
            from base import old
        except ImportError:
            from base import scale as old
        def f():
            import optional
            return base.Space.FAST((1,), dtype=int), [base.real for base in (1, 2)]
    """
    files = {"app/used.py": "", "app/unused.py": "import jax\njax.gone()\njax.lost()"}
    result = having(code, files).check("removed-apis")
    assert result.status == "pass"
    assert result.summary.endswith("does not reach: app (2)")


def test_a_dependency_is_checked_as_far_as_it_is_loaded(having, layer):
    stale = "import base\ndef needed(): base.gone\ndef never_needed(): base.lost"
    package(layer, "middle==1", {"middle/__init__.py": stale, "middle/other.py": stale}, ["base"])
    result = having("from middle import needed", requires=["jax", "middle"]).check("removed-apis")
    assert (result.packages, result.summary) == (
        ("middle", "base"),
        "middle/__init__.py:2: base.gone does not exist",
    )


def test_an_installed_package_whose_failure_is_swallowed_is_named(having, layer):
    package(layer, "fast==1", {"fast/__init__.py": "from base import gone"})
    result = having("try:\n  import fast\nexcept ImportError:\n  fast = None").check("removed-apis")
    assert (result.status, result.packages[0]) == ("warn", "fast")


def test_a_backport_that_is_imported_on_every_python_is_missing(having):
    result = having("def f():\n  import back_port", requires=["jax", "back-port; python_version < '3.8'"])
    assert result.check("removed-apis").missing == ("back-port",)


@pytest.mark.parametrize(
    ("module", "requires", "missing"),
    [("yaml", [], ("pyyaml",)), ("rich", ["rich>=11"], ("rich>=11",)), ("never_heard_of", [], ())],
)
def test_a_missing_package_is_named_only_if_the_name_is_no_guess(having, module, requires, missing):
    result = having(f"import {module}", requires=["jax", *requires]).check("imports")
    assert (result.status, result.missing, result.packages[-1]) == ("fail", missing, "app")


def test_a_setuptools_without_pkg_resources_is_the_culprit(having, layer):
    package(layer, "setuptools==82.0.0")
    result = having("import pkg_resources").check("imports")
    assert (result.packages, result.missing) == (("setuptools", "app"), ())
    assert result.fix.endswith("'setuptools<82'")


def test_a_plugin_that_the_probe_hides_is_not_missing(having, layer):
    package(layer, "libtpu==0.0.19", {"libtpu/__init__.py": ""})
    assert (
        having("def f():\n  import libtpu", requires=["jax", "libtpu"]).check("removed-apis").status == "pass"
    )


def test_an_unmet_requirement_is_blamed_before_the_library_that_fails(having):
    result = having("raise ValueError('no such option')", requires=["jax", "base>=3"]).check("imports")
    assert (result.status, result.packages) == ("fail", ("base", "app"))
    assert result.fix.endswith("'base>=3' jax==0.7.0")


def test_the_requirements_of_an_extra_that_is_asked_for_count(having, layer):
    package(layer, "paths==1", requires=["fsspec>=2; extra == 'cloud'", "other; extra == 'more'"])
    assert having(requires=["jax", "paths[cloud]"]).check("requirements").missing == ("fsspec>=2",)


def test_a_dependencys_unused_subpackages_do_not_fail(having, layer):
    files = {
        "dep/__init__.py": "",
        "dep/first/__init__.py": "from dep.second import b\na = 1",
        "dep/second/__init__.py": "from dep.first import a\nb = 1",
        "dep/stale/__init__.py": "from jax import gone",
    }
    package(layer, "dep==1", files, ["jax"])
    result = having("import dep", requires=["dep"]).check("imports")
    assert (result.status, "dep.stale" in result.summary, "circular" in result.summary) == (
        "warn",
        True,
        False,
    )


def test_a_library_that_another_one_disturbs_is_tried_alone(having, layer):
    package(
        layer, "shy==1", {"shy/__init__.py": "import sys, os\nif 'app' in sys.modules: os.abort()"}, ["jax"]
    )
    assert having().check("imports").status == "pass"


def test_files_that_two_wheels_claim_are_found_anywhere(having, layer):
    for name in ("one", "two"):
        package(layer, f"{name}==1", {"space/__init__.py": f"# {name}", f"space/{name}.py": ""})
    environment = having()
    assert environment.check("files").status == "pass"
    for name in ("three", "four"):
        package(layer, f"{name}==1", {"shared/core.py": name})
    result = environment.check("files")
    assert (result.status, result.packages) == ("warn", ("three", "four"))


@pytest.fixture
def needy(tmp_path):
    """A shared library that needs libXgone.so.6, which is not on the library path."""
    needed = shared_library(tmp_path / "libXgone.so.6", "int f;", "-Wl,-soname,libXgone.so.6")
    return shared_library(tmp_path / "needy.so", "", "-Wl,--no-as-needed", str(needed)).read_bytes()


def test_a_missing_system_library_is_named_as_debian_names_it(having, needy):
    files = {f"app/_native{sysconfig.get_config_var('EXT_SUFFIX')}": needy}
    for result in having("from app import _native", files, []).checks("shared-libraries", "imports"):
        assert (result.status, result.packages, result.apt) == ("fail", ("app",), ("libxgone6",))


def test_a_plugin_that_lacks_its_system_library_is_only_mentioned(having, needy, tmp_path):
    files = {
        "app/plugins/mpi.so": needy,
        "app/core.so": shared_library(tmp_path / "core.so", "").read_bytes(),
    }
    result = having("", files).check("shared-libraries")
    assert result.status == "pass"
    assert result.summary.endswith("optional parts of app")


@pytest.mark.parametrize(("generated", "status"), [("5, 29, 0", "pass"), ("6, 31, 1", "fail")])
def test_generated_code_must_not_be_newer_than_protobuf(having, layer, generated, status):
    code = f"""
        from google.protobuf import runtime_version as version
        version.ValidateProtobufRuntimeVersion(version.Domain.PUBLIC, {generated}, "", "a.proto")
    """
    wheels(layer, "protobuf==5.29.5")
    result = having("", {"app/a_pb2.py": code}).check("protobuf")
    assert result.status == status
    assert status == "pass" or (result.packages, result.fix[-21:]) == (
        ("protobuf", "app"),
        "'protobuf>=6.31.1,<7'",
    )


@pytest.mark.parametrize(("other", "status"), [("app/a_pb2_new.py", "pass"), ("app/b.py", "fail")])
def test_outdated_generated_code_fails_unless_a_newer_copy_is_beside_it(having, layer, other, status):
    code = "from google.protobuf import descriptor as _descriptor\n_descriptor.FieldDescriptor(*'a' * 14)"
    wheels(layer, "protobuf==5.29.5")
    assert having("", {"app/a_pb2.py": code, other: ""}).check("protobuf").status == status


def test_in_an_image_a_fix_is_an_edit_of_the_matrix(having, empty, tmp_path):
    environment = having("from base import gone")
    (tmp_path / "manifest.json").write_text(json.dumps({"stack": "jax0.7.0-cpu-app"}))
    (tmp_path / "requirements.txt").write_text("jax==0.7.0")
    # The test's own Python may be under /opt too.
    kept = [
        word
        for path in Path("/opt").iterdir()
        if path.name not in ("venv", "jaxstack")
        for word in ("--bind", path, path)
    ]
    mounts = [
        "--tmpfs",
        "/opt",
        *kept,
        "--bind",
        empty.python.parents[1],
        "/opt/venv",
        "--bind",
        tmp_path,
        "/opt/jaxstack",
    ]
    image = replace(environment.within(*mounts), python="/opt/venv/bin/python")
    results = image.report("--only", "imports", "--only", "versions")
    edit, search = results["imports"].fix.splitlines()
    assert edit == 'in stacks.yaml, add to `packages`: ["app!=1"]'
    assert search.startswith("jaxstack fix jax0.7.0-cpu-app")
    assert "pip" not in results["versions"].fix
