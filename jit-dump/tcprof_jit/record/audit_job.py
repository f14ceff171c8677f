"""What an audit does on a kernel: it reads the user's programs, and the reference chain beside them."""

import errno
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack

from tcprof_bpf import chain
from tcprof_bpf.objects import names, obstacles
from tcprof_bpf.objects.debug_data import origins, sources
from tcprof_bpf.objects.loaded import Selector
from tcprof_bpf.runner import client as runner
from tcprof_bpf.runner import requests
from tcprof_bpf.runner.replies import RejectedReply, Reply, of_kind
from tcprof_bpf.workload import Workload
from tcprof_core import progress
from tcprof_core.documents.recording import LOADED, OBJECT, NotLoaded, Recording
from tcprof_jit.diff import calls
from tcprof_jit.image.listing import Image
from tcprof_jit.record import audit as auditing
from tcprof_jit.record import recorder as record
from tcprof_jit.record import sound
from tcprof_jit.record.audit import Audit, AuditedSite
from tcprof_kernels.machine import Kernel, Machine

_SHAPES = ("direct", "indirect", "subprog")
_TIMEOUT_S = 600


def run(
    kernel: Kernel, spec: str, target: Workload | Selector, *, cost: bool, allow_indirect: Sequence[str]
) -> tuple[Audit, Recording | None]:
    """Return the audit and the kernel's reference chain, which has each shape of a site if `cost` is set."""
    references = [chain.workload(shape) for shape in (_SHAPES if cost else _SHAPES[:1])]
    own = [] if isinstance(target, Selector) else [target]
    name = str(own[0].object if own else target)
    needs = runner.needs([*references, *own])
    with ExitStack() as stack:
        # Only a cost needs a sound kernel, and the replay that gives it looks at the checks.
        if cost:
            machine, checks = stack.enter_context(sound.start(kernel, needs, may_be_broken=True))
        else:
            machine = stack.enter_context(kernel.start(needs))
        stack.enter_context(progress.task(f"auditing {name}"))
        if isinstance(target, Selector):
            image, lines = _read_loaded(machine, spec, target)
        else:
            replies = _load(machine, target)
            if rejections := of_kind(replies, RejectedReply):
                return _audit_rejected(machine, spec, target, rejections[0]), None
            image = Image(record.from_replies(replies, spec, machine.facts, [target]), OBJECT)
            lines = sources.parse(replies)
        reference = None
        if cost:
            reference = sound.record_checked(kernel, machine, spec, references, checks)
        elif not any(site.kind.direct for _, site in image.sites()):
            # The reference chain then only shows whether this kernel has direct calls at all.
            reference = record.record(machine, spec, references)
    result = auditing.audit(
        name,
        image,
        lines,
        has_direct_calls=reference is None or _is_direct(reference, "direct"),
        wanted=own[0].slots if own else (),
    )
    result.warnings += image.shape.notes
    if own:
        result.warnings += _dead_calls(own[0], result)
    result.allow(allow_indirect)
    if missing := sum(not (site.source or site.merged) for site in result.sites):
        result.warnings.append(
            f"{missing} of the sites have no source line. Lines need an object compiled with -g. Those "
            "of a loaded program need Linux 5.0 or later, and, if it has subprograms, no JIT hardening."
        )
    return result, reference


def sites_like(reference: Recording, result: Audit) -> list[AuditedSite]:
    """Return the sites that are direct just where their reference shape is. Only those get a cost."""
    direct = {shape: _is_direct(reference, shape) for shape in reference.shapes}
    return [site for site in result.sites if direct.get(site.shape) == site.direct]


def _dead_calls(workload: Workload, result: Audit) -> list[str]:
    """Warn of calls that the verifier removed. With other values in its globals, the object may keep them."""
    seen = Counter(site.program for site in result.sites)
    dead = Counter({name: workload.sites.get(name, 0) for name in result.programs}) - seen
    if not dead:
        return []
    return [
        f"the verifier removed {calls.counted(dead.total(), 'tail call')} as dead code, in "
        f"{names.listed(list(dead))}. If a global switches that code off, set it with --global."
    ]


def _load(machine: Machine, workload: Workload) -> list[Reply]:
    origins.read_ahead([workload])
    # An audit has no reason to run the programs.
    script = [command for command in record.script([workload]) if not isinstance(command, requests.RunOnce)]
    return runner.execute(machine, [*script, requests.DumpSources(workload.shape)], timeout=_TIMEOUT_S)


def _audit_rejected(machine: Machine, spec: str, workload: Workload, reply: RejectedReply) -> Audit:
    """Audit an object that has no tail call, and that only its own loader can attach. Raise for any other.

    Such a loader replaces the placeholder in a section's name, such as that of `fentry/func`.
    """
    if any(workload.sites.values()) or reply.verifier or reply.errno != errno.ESRCH:
        raise obstacles.rejection(workload, machine.facts.release, reply)
    reason = runner.rejection_reason(reply)
    return Audit(
        subject=str(workload.object),
        kernel=spec,
        machine=machine.facts,
        programs=[],
        slots=[],
        sites=[],
        not_loaded=[NotLoaded(name, reason, sites=0) for name in workload.sites],
    )


def _read_loaded(
    machine: Machine, spec: str, selector: Selector
) -> tuple[Image, dict[str, sources.SourceFile]]:
    image = Image(record.record_loaded(machine, spec, selector), LOADED)
    return image, auditing.loaded_sources(machine, image)


def _is_direct(reference: Recording, shape: str) -> bool:
    return next(Image(reference, shape).sites())[1].kind.direct
