"""`--dry-run`: the QEMU command of each guest, with nothing fetched or started."""

import shlex
from collections.abc import Sequence

from tcprof import terminal
from tcprof.engine import resolve
from tcprof_bpf.objects.choice import NO_OBJECT, ObjectChoice


def show(
    specs: Sequence[str],
    access: resolve.Access,
    choice: ObjectChoice = NO_OBJECT,
    *,
    traced: bool = False,
) -> None:
    """One line of shell for each guest, and a comment for each kernel that is none."""
    from tcprof.engine.sources import Source
    from tcprof_bpf.objects.compose import from_object
    from tcprof_bpf.runner.memory import guest_mib
    from tcprof_kernels.guest.boot import Guest

    workloads = [from_object(choice, any_entry=True)] if any(choice.options()) else []
    memory_mib = guest_mib(workloads)
    lines = []
    for spec in specs:
        kernel = Source(spec, workloads, access).guest() if traced else resolve.kernel_or_none(spec, access)
        if isinstance(kernel, Guest):
            sysctls = "".join(f", and sets {name}={value}" for name, value in kernel.settings.sysctls.items())
            lines += [f"# {spec}: tcprof builds initramfs.cpio for the job{sysctls}"]
            lines += [shlex.join(kernel.command(memory_mib))]
        elif kernel is None:
            resolve.recording(spec)
            lines += [f"# {spec} is no guest: it is read from disk"]
        else:
            lines += [f"# {spec} is no guest: it is already running"]
    for line in lines:
        terminal.out.print(terminal.printable(line.replace("\n", " ")), soft_wrap=True)
