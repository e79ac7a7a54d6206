"""Real, tiny wheels and source archives."""

import base64
import hashlib
import io
import tarfile
import zipfile


def wheel(
    folder, name, version, files=None, *, requires=(), scripts=None, metadata="", tag="py3-none-any", add=None
):
    """`add(archive, path, content)` writes each member, for tests that care how it is stored."""
    stem = f"{name.replace('-', '_')}-{version}"
    default = {f"{name.replace('-', '_')}/__init__.py": f"__version__ = {version!r}\n"}
    lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}", *metadata.splitlines()]
    contents = {
        **(default if files is None else files),
        f"{stem}.dist-info/METADATA": "\n".join(
            [*lines, *(f"Requires-Dist: {line}" for line in requires), ""]
        ),
        f"{stem}.dist-info/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
    }
    if scripts:
        entries = "".join(f"{script} = {target}\n" for script, target in scripts.items())
        contents[f"{stem}.dist-info/entry_points.txt"] = f"[console_scripts]\n{entries}"
    contents = {path: text.encode() if isinstance(text, str) else text for path, text in contents.items()}
    rows = [f'"{path}",sha256={record_hash(content)},{len(content)}\n' for path, content in contents.items()]
    contents[f"{stem}.dist-info/RECORD"] = "".join([*rows, f"{stem}.dist-info/RECORD,,\n"]).encode()
    path = folder / f"{stem}-{tag}.whl"
    with zipfile.ZipFile(path, "w") as archive:
        for member, content in contents.items():
            (add or deflate)(archive, member, content)
    return path


def deflate(archive, path, content):
    info = zipfile.ZipInfo(path)
    info.external_attr = (0o100755 if content.startswith(b"#!") else 0o100644) << 16
    archive.writestr(info, content, zipfile.ZIP_DEFLATED)


def record_hash(content):
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")


def sdist(folder, name, version, files):
    path = folder / f"{name}-{version}.tar.gz"
    with tarfile.open(path, "w:gz") as archive:
        for member, text in files.items():
            info = tarfile.TarInfo(f"{name}-{version}/{member}")
            info.size, info.mtime = len(text.encode()), 1_700_000_000
            archive.addfile(info, io.BytesIO(text.encode()))
    return path
