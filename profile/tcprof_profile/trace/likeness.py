"""The CPU model and the boot settings that make an emulated guest run a packet as another machine does."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from tcprof_core.documents.facts import KernelFacts
from tcprof_core.documents.mitigations import HARDEN, Mitigations, difference, is_parameter
from tcprof_core.documents.trace import Trace
from tcprof_kernels.guest.qemu import EMULATED_CPU, has_model
from tcprof_kernels.guest.settings import BootSettings

#: QEMU's models, newest first, each with its vendor and a feature that came with it.
_MODELS = (
    ("AuthenticAMD", "vaes", "EPYC-Milan"),
    ("AuthenticAMD", "clwb", "EPYC-Rome"),
    ("AuthenticAMD", "clflushopt", "EPYC"),
    ("HygonGenuine", "clflushopt", "Dhyana"),
    ("GenuineIntel", "vaes", "Icelake-Server-noTSX"),
    ("GenuineIntel", "avx512_vnni", "Cascadelake-Server-noTSX"),
    ("GenuineIntel", "clflushopt", "Skylake-Client-noTSX-IBRS"),
)
_SPECTRE, _RETBLEED, _SRSO = "spectre_v2", "retbleed", "spec_rstack_overflow"
_ITS = "indirect_target_selection"
#: QEMU lacks enhanced IBRS. That adds no instruction to a packet, so spectre_v2=off gives the same code.
_FOR_CALLS = {"plain": "off", "retpoline": "retpoline,generic", "lfence": "retpoline,lfence", "its": "off"}
_FOR_RETURNS = {
    "plain": {},
    "safe-ret": {_SRSO: "safe-ret"},
    "untrained": {_RETBLEED: "unret"},
    "call-depth": {_RETBLEED: "stuff,force"},
    "its": {_ITS: "force"},
}
#: ITS call thunks need enhanced IBRS, which only `setcpuid=` can feign. That came in Linux 6.15.
_FEIGNS_FEATURES = [6, 15]
#: The boot parameters, other than mitigations, that change which code a packet runs.
_SHAPING = re.compile(r"(preempt|ibt|cfi|init_on_alloc|init_on_free|hardened_usercopy)=[\w,]+")


@dataclass(frozen=True)
class Likeness:
    """What a traced guest is to have in common with a machine, or with the guest of an earlier trace."""

    #: Names that machine in messages.
    name: str
    model: str
    #: None leaves them to the kernel, which chooses by the model.
    mitigations: Mitigations | None = None
    words: tuple[str, ...] = ()
    #: Whether to keep "fast short rep movsb", which QEMU 10 emulates and 7.2 does not. It changes `memcpy`.
    keeps_fsrm: bool = False

    def settings(self, users: BootSettings, release: Callable[[], str]) -> BootSettings:
        """Return a guest's settings, in which those that the user gave replace ours.

        `release` gives the kernel's, which may take a download, and is seldom needed.
        """
        given = {word.partition("=")[0] for word in users.words}
        words = [word for word in self.words if word.partition("=")[0] not in given]
        if self.mitigations is None or "mitigations" in given:
            return replace(users, words=(*words, *users.words))
        chosen = _parameters(self.mitigations, release)
        # The kernel switches these two off along with Spectre v2's mitigation.
        needs_spectre = any(re.match(rf"{_ITS}=(?!off)|{_RETBLEED}=.*stuff", word) for word in users.words)
        if given & {"nospectre_v2", _SPECTRE} or (needs_spectre and chosen[_SPECTRE] == "off"):
            given |= {_SPECTRE, "setcpuid"}
        words += [f"{name}={value}" for name, value in chosen.items() if name not in given]
        sysctls = {HARDEN: "2"} if self.mitigations.blinding else {}
        return BootSettings((*words, *users.words), {**sysctls, **users.sysctls})

    def shortfalls(self, booted: KernelFacts) -> Iterator[str]:
        """Say where a booted guest's mitigations are not those wanted, unless the user chose others."""
        if self.mitigations is None:
            return
        ours = {
            f"{name}={value}" for name, value in _parameters(self.mitigations, lambda: booted.release).items()
        }
        given = {word.partition("=")[0] for word in ours ^ set(filter(is_parameter, booted.chosen_words))}
        if not (running := Mitigations.of(booted)) or given - {_RETBLEED, _SRSO}:
            return
        # A sysctl that cannot be set stops the boot, so only the thunks are in doubt.
        wanted = Mitigations(
            self.mitigations.indirect_calls, (running if given else self.mitigations).returns
        )
        if differing := difference(running, wanted):
            yield (
                f"This kernel cannot be booted with the mitigations of {self.name} on an emulated "
                f"{booted.guest_cpu}: it runs {differing}."
            )


def of_machine(name: str, facts: KernelFacts) -> Likeness:
    """Describe a guest that is like a real machine."""
    traits = {facts.cpu_identity.vendor if facts.cpu_identity else "", *facts.cpu_flags.split()}
    fitting = (model for vendor, flag, model in _MODELS if {vendor, flag} <= traits and has_model(model))
    words = tuple(filter(_SHAPING.fullmatch, facts.cmdline.split()))
    return Likeness(name, next(fitting, EMULATED_CPU), Mitigations.of(facts), words)


def of_trace(baseline: Trace) -> Likeness:
    """Describe a guest that is like the one that a trace was made in."""
    facts = baseline.kernel
    model, order = facts.guest_cpu or EMULATED_CPU, [model for _, _, model in _MODELS]
    if model in order and not has_model(model):
        model = next((older for older in order[order.index(model) :] if has_model(older)), EMULATED_CPU)
    # A trace of version 1 lists no features. Its QEMU chose, and only the code that ran can tell how.
    ran_loops = any(function.name == "memcpy_orig" for function in baseline.functions)
    keeps_fsrm = "fsrm" in facts.cpu_flags.split() if facts.cpu_flags else not ran_loops
    words = tuple(word for word in facts.chosen_words if not is_parameter(word))
    return Likeness(baseline.name, model, Mitigations.of(facts), words, keeps_fsrm)


def _parameters(wanted: Mitigations, release: Callable[[], str]) -> dict[str, str]:
    chosen = {_SPECTRE: _FOR_CALLS[wanted.indirect_calls], **dict.fromkeys((_RETBLEED, _SRSO, _ITS), "off")}
    if wanted.indirect_calls == "its" and [*map(int, re.findall(r"\d+", release()))] >= _FEIGNS_FEATURES:
        chosen |= {_SPECTRE: "eibrs", "setcpuid": "ibrs_enhanced"}
    return chosen | _FOR_RETURNS[wanted.returns]
