"""What is published, and under which tags."""

import json
import re
import subprocess

import pytest
from publish.places import APP, PASSED, WORKLOAD

from jaxstack.api import registries
from jaxstack.errors import InputError
from jaxstack.oci.formats import MANIFEST
from jaxstack.publish import sources
from jaxstack.publish.sbom import MEDIA_TYPE
from support.project import JAXSTACK

REV1, REV2, REV3 = (f"{APP}-rev{number}" for number in (1, 2, 3))
XPK = ["--", "--workload", "w", "--device-type", "n2-standard-32-1", "--command", "true"]


def test_new_content_takes_the_next_rev_and_the_same_content_writes_nothing(app, remote, gateway):
    app.edit(original := remote.path)
    first = app.build().digest
    assert app.run("push", APP).stdout == f"{remote.name}:{REV1}@{first}\n"
    assert gateway.writes()[-2:] == [f"/v2/{remote.path}/manifests/{tag}" for tag in (REV1, APP)]

    gateway.requests.clear()
    assert app.json("push", APP)[APP] == {
        "image": f"{remote.name}:{REV1}@{first}",
        "tag": REV1,
        "digest": first,
        "new": False,
    }
    assert gateway.writes() == []

    app.edit()
    image = app.build()
    app.run("push", APP)
    assert remote.tags() == {REV1: first, REV2: image.digest, APP: image.digest}
    sent = [layer for layer in image.layers if any(layer.digest[7:] in path for path in gateway.writes())]
    assert sent == [image.layers[-1]]

    # After a revert, the highest rev and the moving tag both name the old digest, and no blob is sent.
    app.edit(original)
    gateway.requests.clear()
    app.run("push", APP)
    assert remote.tags() == {REV1: first, REV2: image.digest, REV3: first, APP: first}
    assert not [path for path in gateway.writes() if "/blobs/" in path]


def test_other_debian_packages_make_a_rev_only_when_asked_for_and_only_once(app, remote, gateway):
    first = app.build().digest
    app.run("push", APP)
    app.rebuild_on_another_day("tuesday")
    gateway.requests.clear()
    result = app.run("push", APP)
    assert result.stdout == f"{remote.name}:{REV1}@{first}\n"
    assert "--refresh-base" in result.stderr
    assert gateway.writes() == []

    digests = []
    for day in ("wednesday", "thursday", "wednesday"):
        digests.append(app.rebuild_on_another_day(day, refreshed=True).digest)
        app.run("push", APP)
    assert remote.tags() == {REV1: first, REV2: digests[0], REV3: digests[1], APP: digests[1]}


def test_revs_count_as_numbers_and_each_stack_has_its_own(app, remote):
    image = app.build()
    app.run("push", APP)
    for tag in ("rev9", "rev10", "more-rev30", "rev40-old"):
        path = f"/v2/{remote.path}/manifests/{APP}-{tag}"
        assert remote.origin.request("PUT", path, image.manifest, {"Content-Type": MANIFEST})[0] == 201
    app.edit()
    app.build()
    assert app.json("push", APP)[APP]["tag"] == f"{APP}-rev11"


def test_only_an_image_of_todays_inputs_that_passed_is_published(app, remote, gateway):
    assert "no image built from today's inputs" in app.run("push", APP, status=1).stderr
    app.build(checks=None)
    assert "has not been checked" in app.run("push", APP, status=1).stderr
    app.judge(checks=PASSED | {"flax-nnx": "fail"})
    assert "failed flax-nnx" in app.run("push", APP, status=1).stderr
    app.judge(checks=PASSED | {"backend-init": "unverified"})
    assert "has not passed backend-init" in app.run("push", APP, status=1).stderr
    app.judge()
    app.edit()
    assert "no image built from today's inputs" in app.run("push", APP, status=1).stderr
    assert gateway.requests == []


def test_one_failing_stack_does_not_stop_the_others(app, remote):
    app.start(WORKLOAD.replace("workloads:\n", "workloads:\n  a: {stacks: [jax1.0.0-cpu]}\n"))
    digest = app.build().digest
    result = app.run("push", "jax1.0.0-cpu-a", APP, status=1)
    assert "jax1.0.0-cpu-a is not published" in result.stderr
    assert remote.tags() == {REV1: digest, APP: digest}


def test_immutable_tags_need_the_moving_tag_turned_off(app, remote, gateway):
    gateway.immutable = True
    first = app.build().digest
    app.run("push", APP)
    app.edit()
    second = app.build().digest
    assert "moving_tags: false" in app.run("push", APP, status=1).stderr
    app.write("stacks.yaml", (app.root / "stacks.yaml").read_text() + "moving_tags: false\n")
    assert app.json("push", APP)[APP]["tag"] == REV2
    assert remote.tags() == {REV1: first, REV2: second, APP: first}


@pytest.mark.parametrize(
    ("moment", "immutable", "theirs", "ours"),
    [
        pytest.param("sha256:.*", False, REV1, REV2, marks=pytest.mark.matrix),
        pytest.param(f"claim-{APP}-1", False, REV1, REV2, marks=pytest.mark.matrix),
        (f"claim-{APP}-1", True, REV1, REV2),
        (REV1, False, REV2, REV1),
        (APP, False, REV2, REV1),
    ],
)
def test_a_machine_that_overtakes_a_stalled_push_keeps_its_rev(
    app, remote, gateway, seed, moment, immutable, theirs, ours
):
    gateway.immutable, options = immutable, ["--no-moving-tags"] if immutable else []

    def overtake(request):
        if request.command == "PUT" and re.search(f"/manifests/{moment}$", request.path):
            gateway.fault = None
            name = f"{remote.origin.address}/{remote.path}"
            seed.app.outside.run("push", APP, *options, "--registry", name, env=seed.remote.env)

    gateway.fault = overtake
    wanted = {theirs: seed.app.built().image.digest, ours: app.build().digest}
    assert app.json("push", APP, *options)[APP]["tag"] == ours
    assert remote.tags() == wanted | ({} if immutable else {APP: wanted[REV2]})


def test_a_deleted_revs_number_stays_used_and_the_gap_confuses_nothing(app, remote):
    app.edit(remote.path)
    first = app.build().digest
    app.run("push", APP)
    app.edit()
    second = app.build().digest
    app.run("push", APP)
    assert remote.origin.request("DELETE", f"/v2/{remote.path}/manifests/{second}")[0] == 202
    assert "(the newest is 1)" in app.run("xpk", APP, "--rev", "2", *XPK, status=1).stderr
    app.edit()
    third = app.build().digest
    app.run("push", APP)
    assert remote.tags() == {REV1: first, REV3: third, APP: third}
    app.edit(remote.path)
    assert first in app.run("xpk", APP, *XPK).stdout
    listed = json.loads(remote.get("tags/list"))["tags"]
    assert sources.rank_tags(listed, APP) == [REV3, REV1]
    for tag in set(listed) - set(remote.tags()):
        assert "jaxstack manages" in app.run("push", APP, "--tag", tag, status=2).stderr


def test_a_push_after_an_edit_makes_few_requests_for_tags(app, gateway):
    for _ in range(2):
        app.edit()
        app.build()
        gateway.requests.clear()
        app.run("push", APP)
    assert len([path for _, path in gateway.requests if "/manifests/" in path and ":" not in path]) <= 17


def test_pushes_at_once_make_one_rev(app, remote):
    digest = app.build().digest
    pushes = [subprocess.Popen([JAXSTACK, "push", APP], cwd=app.root, env=app.env) for _ in range(3)]
    assert [push.wait() for push in pushes] == [0, 0, 0]
    assert remote.tags() == {REV1: digest, APP: digest}


def test_a_pushed_base_can_be_named_by_digest(app, remote, gateway):
    layers = app.build().layers
    reference = app.run("push", "--base", APP).stdout.strip()
    assert list(remote.tags().values()) == [reference.rpartition("@")[2]]
    app.start(WORKLOAD, f'base: {{image: "{reference}"}}\n')
    image = app.build()
    assert [layer.digest for layer in image.layers[:2]] == [layer.digest for layer in layers[:2]]
    app.run("push", APP)
    assert "pkg:deb/debian/git@" in (sbom := remote.attached(image.digest, gateway)[MEDIA_TYPE])
    assert "distro=debian-13" in sbom


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("", "no registry is named"),
        ("https://me:hunter2@example.test/jax", "no https://, login or tag"),
        ("me:hunter2@example.test/jax", "no https://, login or tag"),
        ("example.test/jax:latest", "no https://, login or tag"),
        ("example.test/jax\n$(id)", "no https://, login or tag"),
        ("team/jax", "docker.io/team/jax"),
        ("us-docker.pkg.dev/project/jax", "HOST/PROJECT/REPOSITORY/IMAGE"),
    ],
)
def test_a_wrong_registry_is_a_usage_error(seed, name, message):
    with pytest.raises(InputError) as caught:
        registries.connect(seed.app.open().with_registry(name))
    assert message in str(caught.value)
    assert "hunter2" not in str(caught.value)


def test_a_rev_that_the_list_of_tags_lacks_is_not_overwritten(app, remote, gateway):
    gateway.fault = lambda request: "/tags/" in request.path and request.reply(200, b'{"tags": []}')
    first = app.build().digest
    app.run("push", APP)
    app.edit()
    second = app.build().digest
    for _ in range(2):
        app.run("push", APP)
    assert remote.tags() == {REV1: first, REV2: second, APP: second}
    assert second in app.run("xpk", APP, *XPK).stdout
