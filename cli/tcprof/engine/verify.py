"""Whether a kernel's tail calls still mean what they should."""

from tcprof.engine import open, resolve
from tcprof.engine.sources import Given, Source
from tcprof_core.documents.verification import Verification


def verify(kernel: Given = "host", access: resolve.Access = resolve.DEFAULT_ACCESS) -> Verification:
    """Make every check that can be made. A broken kernel is a result here, and not an error.

    A trace gives the checks that were made in the boot that traced it.
    """
    source = Source(kernel, None, access)
    return open.verified(source, lambda: source.trace or source.recording)
