"""images/<stack>/: kept current, and never written over a person's edit."""

import hashlib

from jaxstack import spec
from jaxstack.host import shipped
from support.project import TINY

CPU = "jax1.0.0-cpu"


def test_the_direct_engine_mirrors_this_very_template():
    """After changing the template, make the direct engine do the same, then record the new hash."""
    assert (
        hashlib.sha256((shipped.TEMPLATES / spec.TEMPLATE).read_bytes()).hexdigest() == spec.MIRRORED_TEMPLATE
    )


def test_check_says_what_is_stale_and_writes_nothing(tiny):
    tiny.matrix(TINY).run("render")
    dockerfile = tiny.root / "images" / CPU / "Dockerfile"
    before = dockerfile.read_text()
    tiny.matrix(TINY, "env: {MODE: fast}\n")
    assert tiny.run("render", "--check", status=1).stdout == f"{CPU}: stale (Dockerfile)\n"
    assert dockerfile.read_text() == before
    tiny.run("render")
    assert '    MODE="fast"\n' in dockerfile.read_text()


def test_a_hand_edit_stops_the_build_and_is_kept(tiny):
    tiny.matrix(TINY).run("render")
    dockerfile = tiny.root / "images" / CPU / "Dockerfile"
    for edited in (
        dockerfile.read_text() + "RUN true\n",
        dockerfile.read_text().replace("USER root", "USER 1"),
    ):
        dockerfile.write_text(edited)
        for command in ("build", "render"):
            assert "templates/Dockerfile.j2" in tiny.run(command, status=2).stderr
        assert dockerfile.read_text() == edited


def test_a_package_added_to_requirements_in_is_not_silently_lost(tiny):
    tiny.matrix(TINY).run("render")
    path = tiny.root / "images" / CPU / "requirements.in"
    path.write_text("flax\n" + path.read_text())
    assert "Move it into stacks.yaml" in tiny.run("lock", status=2).stderr
    assert path.read_text().startswith("flax\n")


def test_the_direct_engine_refuses_what_it_would_have_to_skip(tiny):
    tiny.write("own.j2", '{% extends "Dockerfile.j2" %}{% block steps %}RUN true\n{% endblock %}')
    result = tiny.matrix(TINY, "template: own.j2").run("build", "--engine=direct", status=2)
    assert "a changed template" in result.stderr


def test_a_template_of_ones_own_may_not_drop_the_user_or_the_entrypoint(tiny):
    tiny.write("own.j2", "FROM x\nUSER root\n")
    for setting, line in [("user: me", "USER me"), ("entrypoint: [a, b]", 'ENTRYPOINT ["a", "b"]')]:
        assert line in tiny.matrix(TINY, "template: own.j2\n", setting).run("render", status=2).stderr


def test_a_broken_template_is_named_with_its_line(tiny):
    tiny.write("own.j2", "FROM x\n{% if %}\n")
    assert "own.j2:2: " in tiny.matrix(TINY, "template: own.j2").run("render", status=2).stderr
