"""`--dry-run`: the QEMU command of each guest, with nothing fetched or started."""

import shlex
from collections.abc import Sequence
from typing import TYPE_CHECKING

from tcprof import terminal
from tcprof.engine import resolve
from tcprof_bpf.objects.choice import NO_OBJECT, ObjectChoice

if TYPE_CHECKING:
    from tcprof.engine.open import Purpose


def show(
    specs: Sequence[str],
    access: resolve.Access,
    choice: ObjectChoice = NO_OBJECT,
    purpose: "Purpose" = "code",
) -> None:
    """One line of shell for each guest, and a comment for each kernel that is none."""
    from tcprof.engine import open
    from tcprof.engine.sources import Source
    from tcprof_bpf.objects.compose import from_object
    from tcprof_bpf.runner.memory import guest_mib
    from tcprof_kernels.guest.boot import Guest

    workloads = [from_object(choice, any_entry=True)] if any(choice.options()) else []
    memory_mib = guest_mib(workloads)
    lines = []
    sources = [Source(spec, workloads, access) for spec in specs]
    baseline = next((source.trace for source in sources if source.trace), None)
    is_traced = open.begins_with_trace(sources, purpose)
    for source in sources:
        spec, kernel = source.spec, source.kernel
        if not source.trace and (purpose == "trace" or (is_traced and isinstance(kernel, Guest))):
            kernel = source.guest(baseline)
        if isinstance(kernel, Guest):
            sysctls = "".join(f", and sets {name}={value}" for name, value in kernel.settings.sysctls.items())
            lines += [f"# {spec}: tcprof builds initramfs.cpio for the job{sysctls}"]
            lines += [shlex.join(kernel.command(memory_mib))]
        elif kernel is None:
            _ = source.trace or resolve.recording(spec)
            lines += [f"# {spec} is no guest: it is read from disk"]
        else:
            lines += [f"# {spec} is no guest: it is already running"]
    for line in lines:
        terminal.out.print(terminal.printable(line.replace("\n", " ")), soft_wrap=True)
