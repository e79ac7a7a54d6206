"""`--watch` and `--skip`, with which a build reuses the results that an edit cannot affect."""

import pytest
from doctor.environments import package


@pytest.mark.parametrize(
    ("module", "code", "unaffected"),
    [("ours", "import jax", True), ("cloudpickle", "raise ImportError", False)],
    ids=["never imported", "imported in vain"],
)
def test_a_check_is_unaffected_only_if_it_never_tried_the_import(stack, layer, module, code, unaffected):
    environment = stack.layered(package(layer, "ours==1", {f"{module}.py": code}))
    called, read = environment.checks("jax-scipy", "files", flags=["--watch", module])
    assert (called.status, called.unaffected, read.unaffected) == ("pass", unaffected, False)


def test_a_skipped_check_is_left_out(empty):
    assert set(empty.report("--quick")) - set(empty.report("--quick", "--skip", "hostname")) == {"hostname"}
