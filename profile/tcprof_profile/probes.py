"""Find out what works on this machine by trying it.

To add a probe, write a function that returns what it found or raises an error, and list it in `_probes`.
"""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from tcprof_bpf import chain
from tcprof_bpf.runner import client as runner
from tcprof_core import system, tools
from tcprof_core.documents.facts import KernelFacts, cpu_name
from tcprof_core.errors import CannotMeasure, TcprofError
from tcprof_jit.record.recorder import record
from tcprof_kernels import bundle, describe
from tcprof_kernels.fetch import debian
from tcprof_kernels.guest import qemu
from tcprof_kernels.host import Host
from tcprof_kernels.machine import Needs
from tcprof_profile.in_kernel import bpftool, counters
from tcprof_profile.rig import pacing
from tcprof_profile.sampling import perf_record

_CAP_SYS_ADMIN = 21
_IN_GUEST = "Use a guest such as debian:bookworm."


@dataclass(frozen=True)
class Probe:
    name: str
    ok: bool
    found: str
    #: What cannot be done if the probe fails. `remedy` says how to make it pass.
    needed_for: str
    remedy: str = ""


def doctor() -> list[Probe]:
    """Run every probe. One that fails gives a result, and never raises."""
    first = _attempt("platform", "everything that runs or times code", _platform)
    # On an unsupported platform, no tool or setting would help.
    return [first, *(_attempt(*probe) for probe in _probes(describe.this_host()))] if first.ok else [first]


def _attempt(name: str, needed_for: str, probe: Callable[[], str]) -> Probe:
    try:
        return Probe(name, True, probe(), needed_for)
    except TcprofError as gap:
        return Probe(name, False, gap.message, needed_for, gap.remedy)


def _probes(facts: KernelFacts) -> Iterator[tuple[str, str, Callable[[], str]]]:
    def sysctl(name: str, good: tuple[str, ...]) -> Callable[[], str]:
        return lambda: _sysctl(facts, name, good)

    def tool(name: str, flag: str = "--version") -> Callable[[], str]:
        return lambda: _version(name, flag)

    yield "privileges", "host", _privileges
    yield "JIT", "host", sysctl("net.core.bpf_jit_enable", ("1", "2"))
    yield "hardening", "direct sites on host", sysctl("net.core.bpf_jit_harden", ("0", "1"))
    yield "JIT symbols", "flame host", sysctl("net.core.bpf_jit_kallsyms", ("1",))
    yield "JIT bytes", "dump-jit host", sysctl("kernel.kptr_restrict", ("1", "0"))
    yield "BPF statistics", "undisturbed timings", sysctl("kernel.bpf_stats_enabled", ("0", ""))
    yield "clang", "any live kernel", tool("clang")
    yield "libbpf", "any live kernel", _libbpf
    yield "recording", "host", _recording
    yield "kernel text", "the host's own thunk bodies", _kcore
    yield "perf", "flame", _perf
    yield "counters", "counted cycles, in place of estimates", _counters
    yield "bpftool", "run --method bpftool", _bpftool
    yield "QEMU", "guests", tool("qemu-system-x86_64")
    yield "busybox", "guests", tool("busybox", "--help")
    yield "setpriv", "guests and flame", tool("setpriv")
    yield "Debian mirror", "fetching debian: guests", _debian
    yield "KVM", "real timings in guests", _kvm
    yield "ssh", "ssh://", tool("ssh", "-V")
    yield "iperf3", "xdp, and egress with its CPU use", _iperf3
    yield "iproute2", "xdp and egress", tool("ip", "-V")
    yield "iptables", "egress", tool("iptables")
    yield "ipset", "egress", tool("ipset", "-v")


def _platform() -> str:
    system.require_x86_linux("measuring")
    facts = describe.this_host()
    return f"Linux {facts.release} on {facts.arch}, {cpu_name(facts)}"


def _privileges() -> str:
    status = Path("/proc/self/status")
    lines = status.read_text().splitlines() if status.exists() else []
    effective = next((int(line.split()[1], 16) for line in lines if line.startswith("CapEff:")), 0)
    if not effective >> _CAP_SYS_ADMIN & 1:
        raise CannotMeasure(
            f"user {os.geteuid()} lacks CAP_SYS_ADMIN",
            "Use sudo. Recordings, replay and guests need no privilege.",
        )
    return f"user {os.geteuid()} has CAP_SYS_ADMIN"


def _sysctl(facts: KernelFacts, name: str, good: tuple[str, ...]) -> str:
    """Check a sysctl, and advise the first of `good`. An empty value there lets the sysctl be absent."""
    value = facts.sysctls.get(name, "")
    if value in good:
        return f"{name} = {value or 'absent'}"
    if not value:
        raise CannotMeasure(f"{name} is absent, or only root may read it", f"Look with: sudo sysctl {name}")
    raise CannotMeasure(f"{name} = {value}", f"Run: sudo sysctl {name}={good[0]}")


def _version(name: str, flag: str) -> str:
    path = tools.find(name)
    if path is None:
        raise CannotMeasure("not installed", tools.install_hint(name))
    result = tools.run([path, flag], timeout=30)
    # ipset prints its version, and then fails for a user who is not root.
    first_line = (result.text or result.stderr.decode(errors="replace")).strip().partition("\n")[0]
    if result.status and name != "ipset":
        raise CannotMeasure(f"{path} fails: {first_line}", tools.install_hint(name))
    return first_line


def _libbpf() -> str:
    needed = bundle.linkage(runner.binary()).needed
    if not needed:
        return "the runner builds, linked statically"
    return f"the runner builds, and takes {', '.join(needed)} along to guests and SSH hosts"


def _perf() -> str:
    version = _version("perf", "--version")
    with Host().start(perf_record.needs(Needs())) as machine:
        sampler = perf_record.Sampler(machine, perf_record.Sampling(), "user")
    return f"{version}, which samples {' and '.join(sampler.events)}"


def _debian() -> str:
    debian.keyring()
    tools.require("apt-get", "fetch Debian's kernels")
    debian.mirrors()
    return "apt, Debian's keys and the address of a mirror are at hand"


def _recording() -> str:
    workloads = [chain.workload("direct")]
    with Host().start(Needs(files=runner.files(workloads))) as machine:
        record(machine, "host", workloads)
    return "the reference chain loads, runs and can be read"


def _kcore() -> str:
    try:
        Path("/proc/kcore").open("rb").close()
    except OSError as error:
        raise CannotMeasure(
            f"/proc/kcore: {error.strerror}", f"tcprof shows the standard bodies, and says so. {_IN_GUEST}"
        ) from error
    return "/proc/kcore is readable"


def _counters() -> str:
    with Host().start(Needs(files=runner.files())) as machine:
        if counters.available(machine):
            return "cycles and instructions can be counted"
    raise CannotMeasure(
        "the kernel gives this user no hardware counters",
        "Use root on bare metal, or a virtual machine that exposes its PMU.",
    )


def _bpftool() -> str:
    features = bpftool.features()
    if features is None:
        raise CannotMeasure("none is installed that runs", bpftool.remedy())
    have = {"prog profile": features.profile, "prog dump jited": features.disassembler}
    summary = f"{features.version}, " + ", ".join(
        f"{'with' if on else 'without'} {name}" for name, on in have.items()
    )
    if not features.profile:
        raise CannotMeasure(summary, bpftool.remedy())
    return summary


def _iperf3() -> str:
    version = _version("iperf3", "--version")
    try:
        spins = pacing.spins_on_host()
    except CannotMeasure as error:
        return f"{version}. Its pacing was not tried: {error.message}"
    if spins:
        raise CannotMeasure(
            f"{version} spins between paced packets, so egress gives no CPU use",
            "Name another in TCPROF_IPERF3: 3.16 and 3.17 do this.",
        )
    return f"{version}, which sleeps between paced packets"


def _kvm() -> str:
    if gap := qemu.kvm_gap():
        raise CannotMeasure(
            f"{gap.message}, so guests are emulated", f"{gap.remedy} Or time their code with `tcprof replay`."
        )
    return "guests run on this CPU"
