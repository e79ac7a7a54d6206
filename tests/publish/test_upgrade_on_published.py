"""`lock --upgrade-package` for a workload on another team's published stack."""

from contextlib import closing

from publish.places import PASSED, App

from support.index import Index
from support.project import TINY

STACK, PRODUCT = "jax1.0.0-cpu", "jax1.0.0-cpu-product"


def test_a_pin_of_the_image_moves_and_the_publishers_own_is_refused(tmp_path, cache, index, remote):
    index.add("lib", "1", {"lib.py": f"# {tmp_path}"})
    platform = App(tmp_path / "platform", cache, index)
    platform.env |= remote.env
    with closing(Index(tmp_path / "theirs")) as private:
        private.add("theirs", "1", day=None)
        platform.matrix(TINY, f"indexes: ['{private.url}']\npackages: [lib, theirs]\n").build(STACK, PASSED)
        platform.run("push", STACK)

    index.add("lib", "2", day="2025-07-01")
    product = App(tmp_path / "product", cache, index)
    product.env |= {name: value for name, value in remote.env.items() if name != "JAXSTACK_REGISTRY"}
    workload = f"stacks: ['{remote.name}:{STACK}'], as_of: 2025-06-01, packages: [lib]"
    product.write("stacks.yaml", f"workloads: {{product: {{{workload}}}}}")
    assert product.run("lock", "-P", "lib").stdout == f"{PRODUCT}: lib 1 -> 2\n"
    assert product.pins(PRODUCT).items() >= {"lib": "2", "theirs": "1"}.items()
    product.run("lock", "--check")
    for request in ("theirs", "theirs==2"):
        assert "takes theirs from its published image" in product.run("lock", "-P", request, status=2).stderr
