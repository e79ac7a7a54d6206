import pytest


@pytest.fixture
def snapshot():
    """Every file under a folder, with its content."""
    return lambda root: {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}
