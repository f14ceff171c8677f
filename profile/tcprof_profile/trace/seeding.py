"""Giving fixed values to the kernel's secrets that a program can see, so that every boot runs the same."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import partial

from tcprof_bpf.runner import requests
from tcprof_bpf.workload import Workload
from tcprof_kernels.guest.boot import GuestMachine
from tcprof_kernels.guest.gdb import GdbStub
from tcprof_profile.trace import announced, stepping
from tcprof_profile.trace.kernel_symbols import KernelSymbols

#: A `siphash_key_t`, or a `struct rnd_state`, each of whose four words must be at least 128.
_VALUE = bytes(range(1, 17))
_MOST_STEPS = 2000


@dataclass(frozen=True)
class Secret:
    """A random value in the kernel that a helper's result depends on."""

    what: str
    #: The id of the helper that depends on it, and the kernel's name for that.
    helper: int
    function: str
    #: The functions that the helper may pass its address to, and the register for that.
    takers: tuple[str, ...]
    register: str


_SECRETS = (
    Secret("bpf_get_prandom_u32()", 7, "bpf_user_rnd_u32", ("prandom_u32_state",), "rdi"),
    Secret("The flow hash", 34, "bpf_get_hash_recalc", ("__siphash_unaligned", "__siphash_aligned"), "rdx"),
)


def seed(machine: GuestMachine, symbols: KernelSymbols, workload: Workload) -> dict[Secret, bool]:
    """Replace the secrets that the programs depend on, and say of each whether that worked."""
    seeded = {}
    for secret in (known for known in _SECRETS if workload.calls_helper(known.helper)):
        replace = partial(_replace, list(map(symbols.address, secret.takers)), secret.register)
        seeded[secret] = any(announced.follow(machine, [requests.AnnounceHelper(secret.helper)], replace)[0])
    return seeded


def notes(seeded: dict[Secret, bool], ran: Collection[str]) -> Iterator[str]:
    """Yield a note on each secret that the functions which ran depend on."""
    if any(function.startswith("rhtab_") for function in ran):
        yield "A resizable hash map takes no fixed seed, so counts may differ between runs."
    for secret, is_fixed in seeded.items():
        if secret.function in ran and is_fixed:
            yield f"{secret.what} had a fixed seed. Other values may take other paths."
        elif secret.function in ran:
            yield f"{secret.what} could not be seeded in this kernel, so counts may differ between boots."


def _replace(takers: Collection[int | None], register: str, stub: GdbStub) -> bool:
    for registers in (stub.step() for _ in range(_MOST_STEPS)):
        if stepping.register(registers, "rip") in takers:
            stub.write(stepping.register(registers, register), _VALUE)
            return True
    return False
