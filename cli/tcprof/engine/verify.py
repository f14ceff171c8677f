"""Whether a kernel's tail calls still mean what they should."""

import math

from tcprof.engine import open, resolve
from tcprof.engine.sources import Given, Source
from tcprof_core.documents.verification import Verification
from tcprof_core.errors import BadInput
from tcprof_jit.record import sound
from tcprof_jit.record.search import DEFAULT_SEED, Effort


def verify(
    kernel: Given = "host",
    access: resolve.Access = resolve.DEFAULT_ACCESS,
    *,
    budget_s: float | None = None,
    seed: int | None = None,
) -> Verification:
    """Make every check that can be made. A broken kernel is a result here, and not an error.

    A kernel that can run is given cases made from `seed`, and more of them until `budget_s` has passed.
    A trace gives the checks that were made in the boot that traced it.
    """
    if budget_s is not None and not 0 < budget_s < math.inf:
        raise BadInput(f"--budget is {budget_s:g}", "Give a number of seconds above 0.")
    if seed is not None and seed < 0:
        raise BadInput(f"--seed is {seed}", "Give a whole number from 0 up.")
    source = Source(kernel, None, access)
    if source.kernel:
        return sound.check(
            source.kernel, Effort(DEFAULT_SEED if seed is None else seed, budget_s, access.refresh)
        )
    result = open.verified(source, lambda: source.trace or source.recording)
    result.warnings += open.idle_options(
        "only a running kernel can be searched", {"--budget": budget_s, "--seed": seed}
    )
    return result
