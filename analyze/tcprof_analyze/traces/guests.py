"""How two traces differ in their guests or in their objects' state, which can change a count."""

from collections.abc import Iterator

from tcprof_core.documents import mitigations
from tcprof_core.documents.mitigations import Mitigations
from tcprof_core.documents.trace import Trace

#: The CPU features by which the kernel or its JIT chooses code that a packet may run.
_FEATURES = {"bmi2", "cx16", "erms", "fsrm", "fsrs", "fzrm", "popcnt", "rdtscp", "rep_good", "smap", "sse4_2"}
_SYSCTLS = ("kernel.bpf_stats_enabled",)
#: The kernel's `memcpy` for a CPU without fast `rep movsb`. It branches on its buffers' addresses.
_LOOP_COPY = "memcpy_orig"


def differences(a: Trace, b: Trace) -> Iterator[str]:
    """Yield a sentence, without its full stop, for each difference."""
    if thunks := mitigations.difference(Mitigations.of(b.kernel), Mitigations.of(a.kernel)):
        yield f"{b.name} has other mitigations than {a.name}: {thunks}"
    for one, other in (a, b), (b, a):
        if settings := sorted(_settings(one) - _settings(other)):
            yield f"{one.name} was booted with {' '.join(settings)}, and {other.name} was not"
        if other.kernel.cpu_flags and (features := sorted(_features(one) - _features(other))):
            yield f"{one.name} was traced on a CPU with {', '.join(features)}, and {other.name} was not"
        if other.kernel.cpu_flags and not one.kernel.cpu_flags and (_copies(one) or _copies(other)):
            yield (
                f"{one.name} is of an older tcprof, in which the count of a memcpy moved by a few "
                "instructions with the boot, and by more with QEMU's release. Trace it again"
            )
    if a.state is not None and b.state is not None and a.state != b.state:
        options = sorted({option for option, _ in a.state.items() ^ b.state.items()})
        yield f"{a.name} and {b.name} were given different state, by {', '.join(options)}"
    if a.instructions != b.instructions and len({a.kernel.qemu, b.kernel.qemu} - {""}) > 1:
        yield f"{a.name} was traced on QEMU {a.kernel.qemu}, and {b.name} on {b.kernel.qemu}"


def _settings(trace: Trace) -> set[str]:
    words = {word for word in trace.kernel.chosen_words if not mitigations.is_parameter(word)}
    sysctls = trace.kernel.sysctls
    return words | {f"sysctl.{name}={sysctls[name]}" for name in _SYSCTLS if sysctls.get(name, "0") != "0"}


def _features(trace: Trace) -> set[str]:
    return _FEATURES.intersection(trace.kernel.cpu_flags.split())


def _copies(trace: Trace) -> bool:
    return any(function.name == _LOOP_COPY for function in trace.functions)
