"""A workload on another team's published stack."""

import os
from contextlib import closing

import pytest
from publish.places import PASSED, App

from support.index import Index
from support.project import TINY

STACK, PRODUCT = "jax1.0.0-cpu", "jax1.0.0-cpu-product"
STEP = "touch /stepped; install -d -o 7 -m 750 /home/ann; chown 7 /opt/venv/lib/*/site-packages"


def test_it_is_locked_by_digest_and_built_on_with_no_copy_of_the_matrix(tmp_path, cache, index, remote):
    unique = f"# {tmp_path}"
    index.add("lib", "1", {"lib/__init__.py": unique, "lib/old/__init__.py": "", "shared/a.py": ""})
    index.add("kept", "1", {"shared/b.py": unique}, requires=["lib<3"])
    platform = App(tmp_path / "platform", cache, index)
    platform.env |= remote.env
    with closing(Index(tmp_path / "theirs")) as private:
        private.add("theirs", "1", day=None)
        settings = f"indexes: ['{private.url}']\npackages: [kept, theirs]\nenv: {{PATH: '/platform:$PATH'}}\n"
        published = platform.matrix(TINY, settings, f"run: ['{STEP}']").build(STACK, PASSED)
        platform.run("push", STACK)

    for version in "23":
        index.add("lib", version, {"lib/__init__.py": f"version = {version}"})
    product = App(tmp_path / "product", cache, index)
    product.env |= {name: value for name, value in remote.env.items() if name != "JAXSTACK_REGISTRY"}
    workload = f"workloads: {{product: {{stacks: ['{remote.name}:{STACK}'], as_of: 2025-06-01, %s}}}}"
    product.write("stacks.yaml", workload % "python: '3.11'")
    assert 'Set `python: "3.12"`' in product.run("lock", status=2).stderr
    product.write("stacks.yaml", workload % "packages: [lib>1], copy: {stacks.yaml: /home/ann/src/}")
    image = product.build(PRODUCT, None)
    assert [layer.digest for layer in image.layers[: len(published.layers)]] == published.blobs
    script = """cd /opt/venv/lib/*/site-packages
        ls -d /stepped lib-* lib/*.py lib/o* shared/*.py theirs 2>&- || true
        echo ${PATH%%:*}; grep -c '"lib": "2"\\|"theirs": "1"' /opt/jaxstack/manifest.json"""
    wanted = ["/stepped", "lib-2.dist-info", "lib/__init__.py", "shared/b.py", "theirs", "/platform", "2"]
    assert product.outside.shell(PRODUCT, script).split() == wanted
    owners = product.outside.shell(PRODUCT, "stat -c %u:%a /home/ann{,/src} /opt/venv/lib/*/site-packages")
    assert owners.split() == ["7:750", "0:755", "7:755"]

    platform.matrix(TINY).build(STACK, PASSED)
    platform.run("push", STACK)
    assert product.build(PRODUCT, None) == image
    assert f"@{published.digest}" in (product.root / "images" / PRODUCT / "base.txt").read_text()
    assert "is stale" in product.run("build", "--no-test", "--refresh-base", "--locked", status=1).stderr
    product.run("build", "--no-test", "--refresh-base")
    product.run("build", "--no-test", "--refresh-base", "--locked")
    assert "kept" not in product.pins(PRODUCT)


@pytest.mark.parametrize("options", [[], ["--no-registry"]], ids=["default", "no reuse"])
def test_its_layers_are_fetched_only_when_read(tmp_path, cache, index, remote, gateway, options):
    index.add("lib", "1", {"lib.py": f"print('{(unique := os.urandom(8).hex())}')"})
    platform = App(tmp_path / "platform", cache, index)
    platform.env |= remote.env
    published = platform.matrix(TINY, "packages: [lib]\n").build(STACK, PASSED)
    platform.run("push", STACK)
    (layer,) = (each for each in published.layers if "lib" in each.packages)
    layer.path.unlink()

    product = App(tmp_path / "product", cache, index)
    product.env |= {name: value for name, value in remote.env.items() if name != "JAXSTACK_REGISTRY"}
    workload = f"stacks: ['{remote.name}:{STACK}'], as_of: 2025-06-01, copy: {{stacks.yaml: /app/}}"
    product.write("stacks.yaml", f"workloads: {{product: {{{workload}}}}}")
    product.run("build", "--no-test", *options)
    assert not layer.is_here

    gateway.fault = lambda request: layer.digest in request.path and request.reply(404)
    said = product.run("run", PRODUCT, "--", "true", status=1).stderr
    assert "no longer has all of" in said
    assert "--refresh-base" in said
    assert said.count("Making it again") == 1
    gateway.fault = lambda request: False
    assert product.outside.shell(PRODUCT, "python -m lib").strip() == unique
    assert layer.is_here
