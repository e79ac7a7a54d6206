"""Faults that show in metadata and files. The packages are made up, as nothing imports them."""

import pytest
from doctor.environments import package

JAX_0_7 = [
    "jaxlib<=0.7.0,>=0.7.0",
    'libtpu==0.0.19.*; extra == "tpu"',
    'jax-cuda12-plugin[with-cuda]<=0.7.0,>=0.7.0; extra == "cuda12"',
]
LIBTPU = {"libtpu/libtpu.so": b"junk"}


@pytest.fixture
def having(empty, layer):
    def install(*pins, jax="0.7.0", requires=JAX_0_7):
        package(layer, f"jax=={jax}", {"jax/__init__.py": "x = 1"}, requires)
        for pin in pins:
            package(layer, pin, LIBTPU if "tpu" in pin else {})
        return empty.layered(layer)

    return install


def plugin(device, version):
    return f"jax-{device}-plugin=={version}", f"jax-{device}-pjrt=={version}"


@pytest.mark.parametrize(
    ("pins", "culprit", "fix"),
    [
        (["jaxlib==0.6.2"], "jaxlib", "jaxlib<=0.7.0,>=0.7.0"),
        ([], "jaxlib", "jax[cpu]==0.7.0"),
        (["jaxlib==0.7.0", "jaxlib==0.6.2"], "jaxlib", "uninstall"),
        (["jaxlib==0.7.0", *plugin("cuda12", "0.6.2")], "jax-cuda12-plugin", "jax-cuda12-plugin==0.7.0"),
        (["jaxlib==0.7.0", "jax-cuda12-plugin==0.7.0"], "jax-cuda12-pjrt", "jax-cuda12-pjrt==0.7.0"),
        (
            ["jaxlib==0.7.0", "jax-cuda12-plugin==0.7.0", "jax-cuda12-pjrt==0.6.2"],
            "jax-cuda12-pjrt",
            "pjrt==0.7.0",
        ),
        (
            ["jaxlib==0.7.0", *plugin("cuda12", "0.6.2"), *plugin("cuda13", "0.7.0")],
            "jax-cuda12-plugin",
            "python jax-cuda12-plugin jax-cuda12-pjrt",
        ),
        (["jaxlib==0.7.0", "libtpu==0.0.20"], "libtpu", "libtpu==0.0.19.*"),
        (
            ["jaxlib==0.7.0", "libtpu==0.0.19", "libtpu-nightly==0.1.dev1"],
            "libtpu-nightly",
            "jax[tpu]==0.7.0",
        ),
        (["jaxlib==0.7.0", "libtpu==0.0.19", "tensorflow-tpu==2.18"], "tensorflow-tpu", "uninstall"),
    ],
)
def test_packages_out_of_step_fail(having, pins, culprit, fix):
    result = having(*pins).check("versions")
    assert result.status == "fail"
    assert culprit in result.packages
    assert fix in result.fix


@pytest.mark.parametrize(("device", "culprit"), [("tpu", "libtpu"), ("cuda12", "jax-cuda12-plugin")])
def test_a_stack_without_its_device_package_fails(having, device, culprit):
    result = having("jaxlib==0.7.0").setting(JAXSTACK_DEVICE=device).check("versions")
    assert (result.status, result.packages[0]) == ("fail", culprit)


def test_the_libtpu_that_jax_asks_for_passes_unless_another_is_loaded(having):
    environment = having("jaxlib==0.7.0", "libtpu==0.0.19.1")
    assert environment.check("versions").status == "pass"
    assert environment.setting(TPU_LIBRARY_PATH="/lib/libtpu.so").check("versions").status == "warn"


def test_unequal_versions_pass_when_jax_itself_asks_for_them(having):
    requires = ["jaxlib<=0.4.35,>=0.4.34", 'jaxlib==0.4.34; extra == "cuda12"']
    requires.append('jax-cuda12-plugin<=0.4.35,>=0.4.34; extra == "cuda12"')
    environment = having("jaxlib==0.4.34", *plugin("cuda12", "0.4.35"), jax="0.4.35", requires=requires)
    assert environment.check("versions").status == "pass"


@pytest.mark.parametrize(("jaxlib", "status"), [("0.4.26", "fail"), ("0.4.27", "pass"), ("0.4.29", "fail")])
def test_an_old_jax_names_its_jaxlib_only_in_an_extra(having, jaxlib, status):
    environment = having(
        f"jaxlib=={jaxlib}", jax="0.4.28", requires=["jaxlib ==0.4.27 ; extra == 'minimum-jaxlib'"]
    )
    assert environment.check("versions").status == status


def test_an_unmet_requirement_of_jax_fails(having):
    result = having("jaxlib==0.7.0", "numpy==1.24.0", requires=["numpy>=1.26"]).check("requirements")
    assert (result.status, result.packages) == ("fail", ("numpy",))


def test_a_library_that_wants_another_jax_is_the_one_to_move(having, layer):
    package(layer, "flax==0.12.0", requires=["jax>=0.7.1"])
    result = having("jaxlib==0.7.0").check("requirements")
    assert (result.status, result.packages) == ("warn", ("flax",))
    assert "'flax!=0.12.0' jax==0.7.0" in result.fix


@pytest.mark.parametrize(
    ("lock", "status", "culprits"),
    [
        ("jax==0.7.0\nflax @ git+https://example.org/flax", "pass", ()),
        ("jax==0.7.0\nflax==0.11.0\ngone==1", "warn", ("flax", "gone")),
        ("jax==0.6.2\nflax==0.11.1", "fail", ("jax",)),
    ],
)
def test_drift_from_the_lock_fails_only_for_jax_itself(having, tmp_path, lock, status, culprits):
    (tmp_path / "lock").write_text(lock)
    result = having("flax==0.11.1").check("lock", "--lock", tmp_path / "lock")
    assert (result.status, result.packages) == (status, culprits)


def test_an_edit_that_keeps_the_size_is_found_by_the_full_run(having, layer):
    environment = having()
    (layer / "jax/__init__.py").write_text("x = 2")
    assert environment.check("files", "--quick").status == "pass"
    result = environment.check("files")
    assert (result.status, result.packages) == ("fail", ("jax",))
    assert "jax/__init__.py" in result.summary
    assert "--force-reinstall --no-deps jax==0.7.0" in result.fix


def test_a_removed_file_of_a_library_is_a_warning(having, layer):
    package(layer, "flax==0.11.1", {"flax/a.py": "", "flax/__init__.py": "", "docs/conf.py": ""}, ["jax"])
    for harmless in ("docs/conf.py", "flax/__init__.py"):
        (layer / harmless).unlink()
    environment = having()
    assert environment.check("files").status == "pass"
    (layer / "flax/a.py").unlink()
    assert environment.check("files").status == "warn"


@pytest.mark.parametrize(("last", "status"), [("cu12", "fail"), ("cu13", "warn")])
def test_the_wheel_that_overwrote_a_file_is_named(having, layer, last, status):
    for major in sorted(["cu12", "cu13"], key=last.__eq__):
        package(layer, f"nvidia-cudnn-{major}==9.12", {"nvidia/cudnn/lib/libcudnn.so.9": major})
    result = having(*plugin("cuda13", "0.7.0")).check("files")
    assert result.status == status
    assert f"overwritten by nvidia-cudnn-{last}" in result.summary
