"""jaxstack's own files, which are the same in every image."""

from functools import cache

from jax_doctor.bundle import bundle
from jaxstack.host import shipped
from jaxstack.source.files import File


@cache
def read_files() -> tuple[File, ...]:
    """Modes follow the content, not the checkout."""
    root = shipped.TEMPLATES / "rootfs"
    paths = [path for path in root.rglob("*") if path.is_file() and "__pycache__" not in path.parts]
    contents = {path.relative_to(root).as_posix(): path.read_bytes() for path in paths}
    contents["opt/jaxstack/jax-doctor.pyz"] = bundle()
    found = [File(path, text, 0o755 if text.startswith(b"#!") else 0o644) for path, text in contents.items()]
    found.append(File("jax-stable-stack", link="jax-ai-image"))
    return tuple(sorted(found, key=lambda file: file.path))
