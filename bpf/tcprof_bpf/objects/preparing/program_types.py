"""The type of each section's programs: from `--type`, the section's name, or what the programs do."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence, Set
from pathlib import Path

from tcprof_bpf.bytecode.btf import Btf, BtfKind
from tcprof_bpf.bytecode.code import DeclaredFunction
from tcprof_bpf.objects.names import listed
from tcprof_bpf.objects.preparing import libbpf
from tcprof_core.errors import BadInput

#: The kernel's names of types, as bpftool prints them, where libbpf's section has another.
_SECTION_OF_TYPE = {
    "sched_cls": "tc",
    # Newer hooks for the same type, whose sections an older libbpf does not know.
    "tcx": "tc",
    "netkit": "tc",
    "sched_act": "action",
    "socket_filter": "socket",
    "sock_ops": "sockops",
    "cgroup_skb": "cgroup/skb",
    "cgroup_sock": "cgroup/sock",
    "cgroup_device": "cgroup/dev",
    "cgroup_sysctl": "cgroup/sysctl",
}
#: The types that take each context. The first is the guess where nothing tells them apart.
_TYPES_OF_CONTEXT = {
    "xdp_md": ("xdp",),
    "__sk_buff": (
        *("sched_cls", "sched_act", "socket_filter", "cgroup_skb", "sk_skb", "flow_dissector"),
        *("lwt_in", "lwt_out", "lwt_xmit", "lwt_seg6local"),
    ),
    "pt_regs": ("kprobe", "perf_event", "tracepoint", "raw_tracepoint"),
    "bpf_perf_event_data": ("perf_event",),
    "bpf_raw_tracepoint_args": ("raw_tracepoint", "raw_tracepoint_writable"),
    "bpf_sock": ("cgroup_sock",),
    "bpf_sock_ops": ("sock_ops",),
    "bpf_sk_lookup": ("sk_lookup",),
    "bpf_sysctl": ("cgroup_sysctl",),
    "bpf_cgroup_dev_ctx": ("cgroup_device",),
    "sk_msg_md": ("sk_msg",),
    "sk_reuseport_md": ("sk_reuseport",),
}
#: The ids of helpers that take only that context, from the kernel's include/uapi/linux/bpf.h.
_HELPERS_OF_CONTEXT = {
    "xdp_md": {44, 54, 65, 188, 189, 190},
    "__sk_buff": {9, 10, 11, 13, *range(17, 22), 24, 26, *range(29, 35), *range(38, 42), 43, 47, 48, 50},
}
_EXAMPLES = "tc, xdp, socket, kprobe, tracepoint, perf_event or cgroup/connect4"

#: A section, the name that it gets, and why.
Guesses = Iterator[tuple[str, str, str]]


def parse(words: Sequence[str]) -> dict[str | None, str]:
    """Turn the words of `--type` into a name for libbpf, by section. The key None stands for the rest."""
    given: dict[str | None, str] = {}
    for word in words:
        section, equals, name = (part.strip() for part in word.rpartition("="))
        if not name or (equals and not section):
            raise BadInput(f"--type {word} is not [SECTION=]TYPE", "Write --type tc, or --type ingress=tc.")
        name = _SECTION_OF_TYPE.get(name.lower(), name if "/" in name else name.lower())
        if (earlier := given.setdefault(section or None, name)) != name:
            whom = f"section {section}" if section else "the object"
            raise BadInput(f"--type gives {whom} both {earlier} and {name}", "Give one type to a section.")
    return given


def check_sections(words: Sequence[str], sections: Collection[str]) -> None:
    """Check that `--type` names only these sections, which are those of all the objects."""
    for section in parse(words):
        if section is not None and section not in sections:
            raise BadInput(
                f"--type names the section {section}, which holds no program",
                f"The programs are in {listed(list(sections), 8)}.",
            )


def choose(
    path: Path,
    btf: Btf,
    programs: list[DeclaredFunction],
    arrays: Mapping[str, Set[str]],
    words: Sequence[str],
    notes: list[str],
) -> dict[str, str]:
    """Choose for each section a name from which libbpf takes the right type, and which it loads unasked.

    `arrays` has the prog arrays that each program calls through or is in.
    """
    given = parse(words)
    contexts = _contexts(btf, programs)
    known = libbpf.section_types([*given.values(), *(n for s in contexts for n in (_bare(s), *_stems(s)))])
    for name in given.values():
        if name not in known:
            raise BadInput(f"--type {name} is not a program type", f"Give one such as {_EXAMPLES}.")
    chosen = {
        section: told
        for section in contexts
        if (told := given.get(section) or (_bare(section) if _bare(section) in known else given.get(None)))
    }
    guesses: dict[tuple[str, str], list[str]] = {}
    # Each rule sees what those before it chose. The last spreads what the context told.
    for rule in (
        _by_name(contexts, known),
        _by_array(programs, arrays, chosen),
        _by_context(contexts, known, chosen),
        _by_array(programs, arrays, chosen),
    ):
        for section, name, reason in rule:
            if section not in chosen:
                chosen[section] = name
                if not _bare(section).startswith(f"{name}/"):
                    guesses.setdefault((name, reason), []).append(section)
    if untyped := [section for section in contexts if section not in chosen]:
        raise BadInput(
            f"nothing in {path} tells the type of the programs in {listed(list(untyped), 8)}",
            f"Add --type TYPE, or --type SECTION=TYPE for one section. TYPE is one such as {_EXAMPLES}. "
            "A type that is newer than this libbpf, such as netfilter, needs `make libbpf`.",
        )
    notes += [
        f"The programs in {listed(list(sections), 8)} are taken for {name}, by {reason}. "
        "--type overrides that."
        for (name, reason), sections in guesses.items()
    ]
    return chosen


def _by_name(contexts: Mapping[str, str], known: Mapping[str, str]) -> Guesses:
    for section, context in contexts.items():
        fitting = _TYPES_OF_CONTEXT.get(context, known.values())
        if stem := next((stem for stem in _stems(section) if known.get(stem) in fitting), None):
            yield section, stem, "their section's name"


def _by_array(
    programs: list[DeclaredFunction], arrays: Mapping[str, Set[str]], chosen: Mapping[str, str]
) -> Guesses:
    """Infer types from prog arrays, as all programs that call through one or are in it have one type."""
    while True:
        typed = {
            array: chosen[program.section]
            for program in programs
            if program.section in chosen
            for array in arrays[program.name]
        }
        inferred = [
            (program.section, typed[min(shared)], "the prog array that they share with others")
            for program in programs
            if program.section not in chosen and (shared := arrays[program.name] & typed.keys())
        ]
        if not inferred:
            return
        yield from inferred


def _by_context(contexts: Mapping[str, str], known: Mapping[str, str], chosen: Mapping[str, str]) -> Guesses:
    settled = dict(chosen)
    for section, context in contexts.items():
        if types := _TYPES_OF_CONTEXT.get(context):
            # A loader may fill slots that the object does not show, so follow the others with this context.
            others = {known[name] for other, name in settled.items() if contexts[other] == context} & {*types}
            kind = others.pop() if len(others) == 1 else types[0]
            yield section, _SECTION_OF_TYPE.get(kind, kind), f"their context, struct {context}"


def _bare(section: str) -> str:
    """Strip the ? of a section such as "?tc", whose programs libbpf loads only when asked to."""
    return section.removeprefix("?")


def _stems(section: str) -> Iterator[str]:
    """Yield each start of a name that ends with a word, longest first: "xdp_lb/2" gives "xdp_lb", "xdp"."""
    name = _bare(section)
    for word in reversed(list(re.finditer("[A-Za-z]+", name))):
        stem = name[: word.end()]
        yield _SECTION_OF_TYPE.get(stem, stem)


def _contexts(btf: Btf, programs: list[DeclaredFunction]) -> dict[str, str]:
    """Name the struct that each section's programs take, by their BTF or else their helpers, or give ""."""
    prototypes = {function.name: btf[function.type] for function in btf.of_kind(BtfKind.FUNC)}
    seen: dict[str, set[str]] = {program.section: set() for program in programs}
    for program in programs:
        if (prototype := prototypes.get(program.name)) and prototype.members:
            argument = btf.resolve(prototype.members[0].type)
            if (
                argument.kind == BtfKind.PTR
                and (name := btf.resolve(argument.type).name) in _TYPES_OF_CONTEXT
            ):
                seen[program.section].add(name)
                continue
        helpers = {helper for callee in program.with_callees() for helper in callee.helpers}
        seen[program.section] |= {name for name, own in _HELPERS_OF_CONTEXT.items() if own & helpers}
    return {section: names.pop() if len(names) == 1 else "" for section, names in seen.items()}
