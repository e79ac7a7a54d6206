"""Taking a rev's number on a registry that cannot compare and swap, and whose list of tags may lag.

This is the splitter from Lamport's "A Fast Mutual Exclusion Algorithm" (1987), on two tags that are read by
name. A machine writes its claim, gives way if the number is closed, closes it, and has won if the claim is
still its own. A rival that wrote later than that finds the number closed, and one that wrote earlier has
either been overwritten or has overwritten the claim. So at most one wins, whatever stalls or dies, and nobody
holds a lock. If nobody wins, the number stays unused. The tags outlive the rev, and keep its number used.
"""

import json
import os
from contextlib import suppress

from jaxstack.host import parallel
from jaxstack.oci.formats import MANIFEST, canonical
from jaxstack.oci.refusals import Cause, RegistryError
from jaxstack.oci.registry import Repository
from jaxstack.oci.upload import EMPTY_DESCRIPTOR
from jaxstack.publish import tags
from jaxstack.spec import INPUTS_LABEL

MEDIA_TYPE = "application/vnd.jaxstack.claim.v1"


def take(repository: Repository, stack: str, number: int, inputs: str) -> bool:
    """Whether this caller alone may write that rev. The repository must hold an attachment's empty blob."""
    claim, closed = tags.claim(stack, number), tags.closed_claim(stack, number)
    try:
        own = repository.write_tag(claim, lambda: _make_claim(inputs))
        if repository.has(closed):
            return False
        repository.write_tag(closed, lambda: own)
    except RegistryError as error:
        if error.cause is Cause.IMMUTABLE:  # There, the first claim stands.
            return False
        raise
    with parallel.Pool(2) as pool:
        # jaxstack 0.3.0 writes a rev with no claim.
        standing, rev = pool.each(repository.read_manifest, [claim, tags.rev(stack, number)])
    return standing == own and rev is None


def read_inputs(repository: Repository, stack: str, number: int) -> str | None:
    """The inputs of the image for which the number was last claimed."""
    with suppress(ValueError, LookupError, TypeError):
        claim = json.loads(repository.read_manifest(tags.claim(stack, number)) or b"")
        return str(claim["annotations"][INPUTS_LABEL])
    return None


def _make_claim(inputs: str) -> bytes:
    """New for each try: a write that seemed to fail may arrive later, and must then be nobody's claim."""
    return canonical(
        {
            "schemaVersion": 2,
            "mediaType": MANIFEST,
            "artifactType": MEDIA_TYPE,
            "config": EMPTY_DESCRIPTOR,
            "layers": [EMPTY_DESCRIPTOR],
            "annotations": {INPUTS_LABEL: inputs, "jaxstack.claim": os.urandom(16).hex()},
        }
    )
