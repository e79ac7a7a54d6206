"""Where the templates, the starter matrix and its locks lie: in the wheel, or atop a checkout."""

from pathlib import Path

_PACKAGE = Path(__file__).parent

ROOT = _PACKAGE / "data" if (_PACKAGE / "data").is_dir() else _PACKAGE.parents[1]
TEMPLATES = ROOT / "templates"
