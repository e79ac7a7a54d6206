"""Removed jax APIs in installed packages and in the user's code."""

import json
from textwrap import dedent

import pytest
from doctor.environments import package

from jax_doctor import sources

GUARDED = [
    "try:\n  jax.old()\nexcept AttributeError:\n  pass",
    "try:\n  from jax import new as f\nexcept ImportError:\n  from jax import old as f\nf.x()",
    "try:\n  import jax.new as m\nexcept ImportError:\n  import jax.old as m\nm.x()",
    "if hasattr(jax, 'new'):\n  pass\nelse:\n  jax.old()",
    "f = jax.new if jax.__version_info__ > (0, 5) else jax.old",
    "f = getattr(jax, 'new', None) or jax.old",
    "NEW = hasattr(jax, 'new')\nif not NEW:\n  jax.old()",
    "def f():\n  if hasattr(jax, 'new'):\n    return 1\n  return jax.old()",
    "if TYPE_CHECKING:\n  from jax import old",
    "with contextlib.suppress(AttributeError):\n  jax.old()",
    "def f(jax):\n  jax.old()",
    "jax.old = print\njax.old()",
    "from . import jax\njax.old()",
    "from __future__ import annotations\ndef f(x: jax.old) -> jax.old: pass",
    "'jax.old()'  # jax.old()",
]
UNGUARDED = [
    "jax.old()",
    "from jax import old",
    "import jax as j\ndef f():\n  return j.old",
    "if training:\n  jax.old()",
    "try:\n  jax.old()\nexcept KeyError:\n  pass",
    "if hasattr(jax, 'new'):\n  pass\njax.old()",
    "def f(x: jax.old): pass",
]


@pytest.mark.parametrize(("code", "found"), [(c, False) for c in GUARDED] + [(c, True) for c in UNGUARDED])
def test_only_unguarded_uses_count(tmp_path, code, found):
    (tmp_path / "a.py").write_text(f"import jax\n{code}\n")
    assert any(use.name.startswith("jax.old") for use in sources.find_uses(tmp_path / "a.py")) == found


def test_a_scan_gives_file_and_line_for_names_and_keywords(stack, tmp_path):
    code = """\
        import functools
        import jax, jax.numpy as jnp
        from jax.experimental import maps, pallas
        jax.tree_map(abs, [jax.tree.map, jax.config.anything, jnp.float32.dtype])
        jnp.sort([1], axis=0, sorter=None)
        functools.partial(jax.vmap, in_axis=0)
        jax.vmap(abs, in_axes=0)
    """
    cells = [
        "# Title",
        "!pip install x\nimport jax as j",
        "%%bash\nj.gone",
        "%time 1\nj.tree_multimap(abs, [])",
    ]
    notebook = [{"cell_type": "code" if n else "markdown", "source": [c]} for n, c in enumerate(cells)]
    (tmp_path / "train.py").write_text(dedent(code))
    (tmp_path / "train_test.py").write_text(dedent(code))
    (tmp_path / "demo.ipynb").write_text(json.dumps({"cells": notebook}))
    result = stack.check("scan", "--scan", tmp_path)
    assert result.status == "warn"
    lines = result.summary.replace(f"{tmp_path}/", "").splitlines()
    assert [line.partition(" (")[0] for line in lines] == [
        "demo.ipynb:cell 4:2: jax.tree_multimap does not exist",
        "train.py:3: jax.experimental.maps does not exist",
        "train.py:4: jax.tree_map does not exist",
        "train.py:5: jax.numpy.sort takes no keyword `sorter`",
        "train.py:6: jax.vmap takes no keyword `in_axis`",
    ]


def test_a_file_that_cannot_be_parsed_is_no_pass(stack, tmp_path):
    (tmp_path / "old.py").write_text("import jax\nprint 'python 2'")
    (tmp_path / "list.ipynb").write_text('["jax"]')
    cells = [{"cell_type": "code", "source": "import jax\nprint 'python 2'"}]
    (tmp_path / "cell.ipynb").write_text(json.dumps({"cells": cells}))
    result = stack.check("scan", "--scan", tmp_path)
    assert result.status == "unverified"
    assert result.summary.count("cannot be parsed") == 3


def test_an_installed_package_that_fails_only_when_called_is_a_warning(stack, layer):
    code = "import jax\ndef f(x):\n    return jax.tree_map(abs, x)\n"
    package(layer, "old==1", {"old/__init__.py": code, "old/tests/test_f.py": code}, ["jax"])
    result = stack.layered(layer).check("removed-apis")
    assert (result.status, result.packages) == ("warn", ("old",))
    assert result.summary.startswith("old/__init__.py:3: jax.tree_map does not exist")
    assert "test_f" not in result.summary
