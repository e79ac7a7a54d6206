"""The import linter skips imports under TYPE_CHECKING, which can hide a cycle."""

from graphlib import TopologicalSorter

import grimp


def test_no_module_imports_itself_through_others_even_for_annotations():
    graph = grimp.build_graph("jax_doctor", exclude_type_checking_imports=False, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    order = list(TopologicalSorter(imports).static_order())  # Raises CycleError, which names the cycle.
    assert order.index("jax_doctor.accelerators") < order.index("jax_doctor.exam")
