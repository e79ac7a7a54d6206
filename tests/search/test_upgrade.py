import pytest

MATRIX = """\
    packages: [lib, other]
    devices: [cpu, cuda12, tpu]
    jax:
      "1.0": {as_of: 2025-02-01}  # ours
    workloads:
      job:
        stacks: [jax1.0.0-cpu]
        packages: [extra]
    """
LOCKED = ("jax1.0.0-cpu", "jax1.0.0-cuda12", "jax1.0.0-cpu-job")


@pytest.fixture
def project(tiny, index):
    for name in ("lib", "other", "extra", "needed"):
        index.add(name, "1")
    for name in ("other", "extra", "needed"):
        index.add(name, "2", day="2025-03-01")
    index.add("lib", "2", day="2025-03-01")
    index.add("lib", "3", day="2025-04-01", requires=["needed"])
    index.add("lib", "4", day="2025-05-01", requires=["other>=2"])
    tiny.matrix(MATRIX).run("lock", *LOCKED)
    return tiny


def test_one_pin_moves_as_far_as_the_others_allow_in_every_stack_of_its_version(project):
    before = {stack: project.pins(stack) for stack in LOCKED}
    text = (project.root / "stacks.yaml").read_text()
    result = project.run("lock", "jax1.0.0-cpu", "--upgrade-package", "LIB")
    assert "jax1.0.0-cuda12: lib 1 -> 3, needed absent -> 1" in result.stdout
    assert "lib 4 is out, but does not fit" in result.stderr
    assert {stack: project.pins(stack) for stack in LOCKED} == {
        stack: pins | {"lib": "3", "needed": "1"} for stack, pins in before.items()
    }
    dated = text.replace("2025-02-01}", "2025-02-01, dates: {lib: 2025-04-01}}")
    assert (project.root / "stacks.yaml").read_text() == dated
    project.run("lock", "--check")
    project.run("render", "--check", *LOCKED, "jax1.0.0-tpu")

    assert project.run("lock", "-P", "lib").stdout == "no pin moves\n"
    assert (
        "lib 3 -> 4, needed 1 -> absent, other 1 -> 2"
        in project.run("lock", "-P", "lib", "-P", "other").stdout
    )


def test_a_workload_gets_its_own_date_and_the_version_asked_for(project):
    project.run("lock", "jax1.0.0-cpu-job", "-P", "lib==2", "-P", "extra")
    text = (project.root / "stacks.yaml").read_text()
    assert text.endswith("    packages: [extra]\n    dates: {lib: 2025-03-01, extra: 2025-03-01}\n")
    assert [project.pins(stack)["lib"] for stack in LOCKED] == ["1", "1", "2"]


def test_a_request_that_cannot_be_met_changes_nothing(project, snapshot):
    before = snapshot(project.root)
    for request, words in {
        "lib==4": "cannot take lib==4 and hold its other pins",
        "lib==9": "cannot take lib==9",
        "libb": "Did you mean `lib`?",
        "lib=2": "takes NAME, NAME==VERSION or a range",
        "jax": "jaxstack add",
    }.items():
        assert words in project.run("lock", "-P", request, status=2).stderr
        assert snapshot(project.root) == before


def test_a_shared_date_may_not_take_another_stack_back(tiny, index, snapshot):
    index.add_jax("2.0.0")
    for version, day in (("1", "2025-01-01"), ("2", "2025-03-01"), ("3", "2025-04-01")):
        index.add("lib", version, day=day)
    tiny.matrix(
        "devices: [cpu]\njax: {1.0.0: {as_of: 2025-02-01}, 2.0.0: {as_of: 2025-05-01}}\n",
        "workloads: {job: {stacks: jax*, packages: [lib]}}",
    ).run("lock")
    before = snapshot(tiny.root)
    error = tiny.run("lock", "jax1.0.0-cpu-job", "-P", "lib==2", status=2).stderr
    assert "jax2.0.0-cpu-job would share the new date, which moves lib 3 -> 2" in error
    assert snapshot(tiny.root) == before


def test_a_dockerfile_that_was_edited_by_hand_stops_it_before_anything_is_written(project, snapshot):
    project.write("images/jax1.0.0-cuda12/Dockerfile", "FROM mine\n")
    before = snapshot(project.root)
    error = project.run("lock", "-P", "lib", status=2).stderr
    assert "images/jax1.0.0-cuda12/Dockerfile was edited by hand" in error
    assert snapshot(project.root) == before
