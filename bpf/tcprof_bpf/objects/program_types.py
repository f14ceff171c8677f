"""The type of each section's programs: from `--type`, the section's name, or the programs' context."""

import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from tcprof_bpf.objects import libbpf
from tcprof_bpf.objects.btf import Btf, Kind
from tcprof_bpf.objects.code import Function
from tcprof_core.errors import BadInput

#: The kernel's names of types, as bpftool prints them, where libbpf's section has another.
_SECTION_OF_TYPE = {
    "sched_cls": "tc",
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
_EXAMPLES = "tc, xdp, socket, kprobe, tracepoint, perf_event or cgroup/connect4"


def parse(words: Sequence[str]) -> dict[str | None, str]:
    """From the words of `--type` to a section name for libbpf, by section. None stands for the rest."""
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
    """`sections` are those of all the objects, since one `--type` serves them all."""
    for section in parse(words):
        if section is not None and section not in sections:
            raise BadInput(
                f"--type names the section {section}, which holds no program",
                f"The programs are in {_listed(sections)}.",
            )


def choose(
    path: Path, btf: Btf, programs: list[Function], words: Sequence[str], notes: list[str]
) -> dict[str, str]:
    """For each section, a name from which libbpf takes the right type, and which it loads unasked."""
    given = parse(words)
    contexts = _contexts(btf, programs)
    known = libbpf.section_types([*given.values(), *(n for s in contexts for n in (_bare(s), *_stems(s)))])
    for name in given.values():
        if name not in known:
            raise BadInput(f"--type {name} is not a program type", f"Give one such as {_EXAMPLES}.")
    chosen: dict[str, str] = {}
    guesses: dict[tuple[str, str], list[str]] = {}
    for section, context in contexts.items():
        if told := given.get(section) or (_bare(section) if _bare(section) in known else given.get(None)):
            chosen[section] = told
            continue
        fitting = _TYPES_OF_CONTEXT.get(context, known.values())
        if stem := next((stem for stem in _stems(section) if known.get(stem) in fitting), None):
            chosen[section] = stem
            guesses.setdefault((stem, "name"), []).append(section)
    settled = dict(chosen)
    for section, context in contexts.items():
        if section not in chosen and (types := _TYPES_OF_CONTEXT.get(context)):
            # Programs that call each other have one type, so follow the others that take this context.
            others = {known[name] for each, name in settled.items() if contexts[each] == context} & {*types}
            kind = others.pop() if len(others) == 1 else types[0]
            chosen[section] = _SECTION_OF_TYPE.get(kind, kind)
            guesses.setdefault((chosen[section], f"context, struct {context}"), []).append(section)
    if untyped := [section for section in contexts if section not in chosen]:
        raise BadInput(
            f"nothing in {path} tells the type of the programs in {_listed(untyped)}",
            f"Add --type TYPE, or --type SECTION=TYPE for one section. TYPE is one such as {_EXAMPLES}.",
        )
    notes += [
        f"The programs in {_listed(sections)} are taken for {name}, by their {reason}. --type overrides that."
        for (name, reason), sections in guesses.items()
        if reason != "name" or not all(section.startswith(f"{name}/") for section in sections)
    ]
    return chosen


def _bare(section: str) -> str:
    """libbpf loads a program in SEC("?tc") only when asked to."""
    return section.removeprefix("?")


def _stems(section: str) -> Iterator[str]:
    """Each start of the name that ends with a word, longest first: "xdp_lb/2" gives "xdp_lb" and "xdp"."""
    name = _bare(section)
    for word in reversed(list(re.finditer("[A-Za-z]+", name))):
        stem = name[: word.end()]
        yield _SECTION_OF_TYPE.get(stem, stem)


def _contexts(btf: Btf, programs: list[Function]) -> dict[str, str]:
    """By section, the struct that its programs' argument points to, or "" if they do not tell one."""
    prototypes = {function.name: btf[function.type] for function in btf.of_kind(Kind.FUNC)}
    seen: dict[str, set[str]] = {program.section: set() for program in programs}
    for program in programs:
        if (prototype := prototypes.get(program.name)) and prototype.members:
            argument = btf.resolve(prototype.members[0].type)
            if argument.kind == Kind.PTR and (name := btf.resolve(argument.type).name):
                seen[program.section].add(name)
    return {section: names.pop() if len(names) == 1 else "" for section, names in seen.items()}


def _listed(names: Collection[str], most: int = 8) -> str:
    return ", ".join(list(names)[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
