"""Whether a kernel's tail calls still mean what they should."""

from tcprof.engine import resolve
from tcprof_core.documents.recording import Recording
from tcprof_core.documents.verification import BrokenKernel, Verification
from tcprof_jit.verify import verdict


def verify(kernel: str | Recording = "host", access: resolve.Access = resolve.DEFAULT_ACCESS) -> Verification:
    """Make every check that can be made. A broken kernel is a result here, and not an error."""
    try:
        return verdict.verify(resolve.recording(kernel, None, access) if isinstance(kernel, str) else kernel)
    except BrokenKernel as crashed:
        return crashed.verification
