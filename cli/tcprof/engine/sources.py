"""A KERNEL argument as a source of code: what was saved of it, and what can be recorded or traced from it."""

import os
from collections.abc import Sequence
from functools import cached_property

from msgspec.structs import replace

from tcprof import inputs
from tcprof.engine import resolve
from tcprof.engine.resolve import DEFAULT_ACCESS, Access
from tcprof_analyze.traces import scenarios
from tcprof_bpf import chain
from tcprof_bpf.workload import Workload
from tcprof_core.documents.recording import BUILT_IN, OBJECT, Recording
from tcprof_core.documents.trace import Trace
from tcprof_core.documents.verification import Verification
from tcprof_core.errors import BadInput
from tcprof_jit.image import shipped
from tcprof_jit.record.search import Effort
from tcprof_jit.record.sound import Recorder
from tcprof_kernels.guest.boot import Guest
from tcprof_profile.trace import guests
from tcprof_profile.trace.likeness import Likeness

#: A KERNEL argument, or a document that a caller of the API has already.
Given = str | Recording | Trace


class Source:
    """One KERNEL, with the workloads that it is to load. It keeps what is made of it, so it boots once."""

    #: Set only for a caller of the API who asks to time code that fails a check.
    may_be_broken = False
    #: Its scenario, where that must be part of its name because others stand beside it.
    label = ""

    def __init__(
        self,
        given: Given,
        workloads: Sequence[Workload] | None = None,
        access: Access = DEFAULT_ACCESS,
        scenario: str | None = None,
    ) -> None:
        """Of a saved trace, take that `scenario`: "" for a job that has none, or None for all of it."""
        self.spec = given if isinstance(given, str) else given.name
        #: What the output calls it.
        self.name = self.spec
        self.workloads, self.access = workloads or (), access
        self._document = inputs.document(given, Trace) if isinstance(given, str) else given
        if isinstance(self._document, Trace) and scenario is not None:
            self._document = scenarios.only(self._document, scenario, self.spec)
        #: None if it is saved, and so cannot run.
        self.kernel = None if self._document else resolve.kernel_or_none(self.spec, access)
        #: Its trace: the saved one, or the one that `engine.open` has made.
        self.trace = self._document if isinstance(self._document, Trace) else None
        #: Whether its tail calls work, once `engine.open` has looked.
        self.verification: Verification | None = None
        #: The document that those checks were made on.
        self.checked: Recording | Trace | None = None

    @property
    def is_saved_trace(self) -> bool:
        return isinstance(self._document, Trace)

    @property
    def is_recording(self) -> bool:
        is_shipped = shipped.canonical(self.spec) in shipped.names()
        return not self.trace and bool(self._document or is_shipped)

    @property
    def own_object(self) -> Workload | None:
        """The user's programs, if those are what it is to load."""
        own = [workload for workload in self.workloads if workload.shape == OBJECT]
        if len({workload.scenario for workload in own}) > 1:
            raise BadInput(
                "this takes one scenario, and was given several", "Choose one with --scenario NAME."
            )
        return own[0] if own else None

    @cached_property
    def recording(self) -> Recording:
        """Its JIT code, which is read or recorded on first use."""
        if isinstance(self._document, Trace):
            raise BadInput(
                f"{self.spec} is a trace, which is judged by its instructions or by the time of its replay",
                "Use --measure instructions or --measure time.",
            )
        recording = self._document or self._read_or_record()
        name = scenarios.labelled(self.name, self.label)
        return recording if name == self.spec else replace(recording, name=name)

    def _read_or_record(self) -> Recording:
        if self.kernel is None:
            return resolve.recording(self.spec)
        workloads = {workload.shape: workload for workload in self.workloads}
        if workloads.keys() & BUILT_IN:
            # `verify` needs every shape, and the recording of them all may be cached.
            workloads = {shape: chain.workload(shape) for shape in BUILT_IN} | workloads
        return Recorder(list(workloads.values()), Effort(refresh=self.access.refresh)).record(self.kernel)

    def named(self, trace: Trace) -> Trace:
        """Give its trace the name that the output is to use. By default that is the kernel's own."""
        return replace(trace, name=scenarios.labelled(trace.name, self.label)) if self.label else trace

    def likeness(self, baseline: Trace | None = None) -> Likeness:
        """What its guest is to be like: that of the baseline, its object's machine, or else this one."""
        is_host = bool(self.kernel and self.kernel.is_host)
        machine = self.own_object.machine if self.own_object else None
        return guests.choose_likeness(self.access.cpu, baseline, machine, is_host=is_host)

    def guest(self, baseline: Trace | None = None) -> Guest:
        """The guest to trace it in."""
        if self.kernel is None:
            raise self._untraceable()
        return guests.guest_for(self.kernel, self.likeness(baseline))

    def traced_object(self) -> Workload:
        """The programs to trace. Raise BadInput if there are none."""
        if self.kernel is None:
            raise self._untraceable()
        if self.own_object is None:
            raise BadInput(
                f"tracing {self.spec} needs a program of yours",
                "Add --object FILE or --setup FILE. "
                f"For an example, run `tcprof trace {' '.join(shipped.trace_names())}`.",
            )
        return self.own_object

    def _untraceable(self) -> BadInput:
        remedy = "Name a file that `tcprof trace -o` saved, or a kernel that boots."
        if saved_format := inputs.saved_format(self.spec):
            return BadInput(f"{self.spec} is a {saved_format} file, not a trace", remedy)
        if os.path.lexists(self.spec):
            return BadInput(f"{self.spec} is neither a trace nor a kernel", remedy)
        return resolve.cannot_run(self.spec)


def sources_of(
    given: Sequence[Given],
    workloads: Sequence[Workload] | None = None,
    access: Access = DEFAULT_ACCESS,
    scenario: str | None = None,
) -> list[Source]:
    """Make a source of each argument, and of each host of a fleet. One that is named twice is one source."""
    listed = [one for item in given for one in (resolve.expand([item]) if isinstance(item, str) else [item])]
    named = {spec: Source(spec, workloads, access, scenario) for spec in listed if isinstance(spec, str)}
    return [
        named[item] if isinstance(item, str) else Source(item, workloads, access, scenario) for item in listed
    ]
