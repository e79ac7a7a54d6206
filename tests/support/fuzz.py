"""`python -m support.fuzz CACHE FOLDER ROUNDS`: damages a wheel at seeded places, and counts the outcomes."""

import gzip
import io
import random
import sys
import tarfile
from pathlib import Path

from jaxstack.base.bytecode import Compilers
from jaxstack.cache import Cache
from jaxstack.errors import JaxstackError
from jaxstack.oci.formats import digest_of
from jaxstack.oci.store import Store
from jaxstack.oci.writer import new_layer
from jaxstack.wheels.install import Installation
from support import wheels

cache, folder, rounds = Cache(Path(sys.argv[1])), Path(sys.argv[2]), int(sys.argv[3])
files = {
    "lib/__init__.py": "x = 1\n" * 99,
    "lib/data": random.Random(0).randbytes(2500),
    "lib/zeros": bytes(1 << 20),
}
path = wheels.wheel(
    folder, "lib", "1.0", files | {"lib-1.0.data/scripts/tool": "#!python\n"}, scripts={"cli": "lib:f"}
)
original, store, sound = path.read_bytes(), Store(folder / "cache"), 0
directory = original.index(b"PK\x01\x02")
with Compilers(cache, "3.12") as compilers:
    for seed in range(rounds):
        rng, damaged = random.Random(seed), bytearray(original)
        for _ in range(rng.randint(1, 3)):
            place = rng.randrange(rng.choice([0, directory]), len(damaged))
            patch = rng.choice(
                [rng.randbytes(1), bytes([rng.randrange(16)]), b"\xff" * 4, bytes(4), b"/", b".."]
            )
            damaged[place : place + len(patch)] = patch
        path.write_bytes(damaged)
        try:
            with new_layer(store, "reuse", "") as writer:
                Installation(path, writer, compilers, {}).finish()
                layer = writer.finish()
        except JaxstackError:
            continue
        plain = gzip.decompress(store.blob_path(layer.digest).read_bytes())
        assert digest_of(plain) == layer.diff_id, seed
        with tarfile.open(fileobj=io.BytesIO(plain)) as archive:
            assert all(
                name.startswith("opt") and ".." not in name.split("/") for name in archive.getnames()
            ), seed
        sound += 1
print(sound, rounds - sound)
