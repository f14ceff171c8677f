"""What a running kernel holds: where programs are attached, their code, and their maps."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from tcprof_bpf.bytecode import instructions
from tcprof_bpf.entries import Entries
from tcprof_bpf.objects import loaded
from tcprof_bpf.runner import client as runner
from tcprof_bpf.runner import replies, requests
from tcprof_bpf.runner.replies import AttachmentReply, CopiedReply, LiveMapReply, of_kind
from tcprof_core.errors import BadInput
from tcprof_kernels.machine import Machine

TIMEOUT_S = 3600


@dataclass
class LiveProgram:
    id: int
    type: str
    name: str = ""
    #: As the verifier left it. It is empty if the kernel hides it.
    code: list[instructions.Instruction] = field(default_factory=list)
    #: These two are empty for a program that was loaded without BTF.
    functions: list[replies.SourceFunctionReply] = field(default_factory=list)
    lines: list[replies.SourceLineReply] = field(default_factory=list)
    maps: dict[int, LiveMapReply] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"{self.name or 'the program'} (id {self.id})"


@dataclass(frozen=True)
class Hooked:
    """A program that packets may enter."""

    program: LiveProgram
    attachments: Sequence[AttachmentReply]
    #: The program of which it replaces a function, such as libxdp's dispatcher.
    behind: LiveProgram | None = None
    #: Whether it is also attached to other devices than those of `attachments`.
    is_elsewhere: bool = False

    @property
    def type(self) -> str:
        return (self.behind or self.program).type


def find(
    machine: Machine, selector: loaded.Selector | None, device: str | None
) -> tuple[list[Hooked], list[Hooked]]:
    """List the programs that the user may mean, and all those that are on the same devices.

    The extensions that replace its functions are listed too, as are the programs behind a dispatcher.
    """
    found = runner.execute(machine, [requests.ListExtensions(), requests.ListAttachments()], timeout=120)
    targets = {reply.id: reply.target for reply in of_kind(found, replies.ExtensionReply)}
    everywhere = of_kind(found, AttachmentReply)
    attachments = [place for place in everywhere if device in (None, place.device)]
    if device and not attachments:
        busy = ", ".join(dict.fromkeys(place.device for place in everywhere))
        raise BadInput(
            f"no XDP or tc program is attached to a device named {device}",
            f"These devices have one: {busy}." if busy else "Run tcprof in the device's network namespace.",
        )
    chosen = loaded.find_id(machine, selector) if selector else None
    outer = [place.id for place in attachments]
    if chosen:
        own = {place.device for place in attachments if place.id == targets.get(chosen, chosen)}
        if device and not own:
            raise BadInput(f"the program of {selector} is not attached to {device}", "Leave out one of them.")
        outer = [targets.get(chosen, chosen), *(place.id for place in attachments if place.device in own)]
    behind = {id: [inner for inner, target in targets.items() if target == id] for id in outer}
    # Before Linux 5.13 a link does not tell its target, which is then 0.
    programs = describe(machine, filter(None, [*behind, *(id for ids in behind.values() for id in ids)]))
    hooked = []
    for id, inner_ids in behind.items():
        places = [place for place in attachments if place.id == id]
        elsewhere = any(place.id == id and place not in places for place in everywhere)
        hooked += [Hooked(programs[inner], places, programs.get(id), elsewhere) for inner in inner_ids]
        if id in programs:
            hooked.append(Hooked(programs[id], places, None, elsewhere))
    offered = [one for one in hooked if chosen in (None, one.program.id, one.behind and one.behind.id)]
    return offered, hooked


def describe(machine: Machine, ids: Iterable[int]) -> dict[int, LiveProgram]:
    order = list(dict.fromkeys(ids))
    script = [
        request for id in order for request in (requests.DescribeProgram(id), requests.DumpSourceOf(id, "-"))
    ]
    programs: list[LiveProgram] = []
    for reply in runner.execute(machine, script, timeout=TIMEOUT_S) if script else ():
        match reply:
            case replies.LiveProgramReply():
                programs.append(LiveProgram(order[len(programs)], reply.type))
            case replies.ProgramReply():
                programs[-1].name, programs[-1].code = reply.name, instructions.decode(reply.xlated)
            case LiveMapReply():
                programs[-1].maps[reply.id] = reply
            case replies.SourceFunctionReply():
                programs[-1].functions.append(reply)
                # The kernel keeps 15 characters of a name, and BTF all of it.
                programs[-1].name = programs[-1].functions[0].name
            case replies.SourceLineReply():
                programs[-1].lines.append(reply)
    return {program.id: program for program in programs}


def describe_maps(machine: Machine, ids: Iterable[int]) -> dict[int, LiveMapReply]:
    """Describe those of the maps that still exist."""
    script = [requests.DescribeMap(id) for id in dict.fromkeys(ids)]
    described = runner.execute(machine, script, timeout=TIMEOUT_S) if script else []
    return {reply.id: reply for reply in of_kind(described, LiveMapReply)}


def copy_requests(maps: Iterable[LiveMapReply]) -> list[requests.RunnerRequest]:
    return [requests.CopyMap(id, f"map{id}") for id in dict.fromkeys(live.id for live in maps)]


def fetch(machine: Machine, live: LiveMapReply, copied: CopiedReply) -> Entries:
    """Fetch the copy of a map. That of a busy one may list keys twice, or more keys than fit."""
    entries = Entries(live.key_size, copied.count, machine.get(f"map{live.id}") if copied.count else b"")
    if len(entries) > live.max_entries:
        return Entries.of(list(dict(entries).items())[: live.max_entries])
    return entries


def held_ids(machine: Machine, maps: Sequence[LiveMapReply]) -> dict[int, dict[bytes, int]]:
    """Read prog arrays or maps of maps. Give the id that each holds under each key, by the map's own id."""
    by_id = {live.id: live for live in maps}
    done = runner.execute(machine, copy_requests(maps), timeout=TIMEOUT_S) if maps else []
    return {
        reply.id: {key: int.from_bytes(id, "little") for key, id in fetch(machine, by_id[reply.id], reply)}
        for reply in of_kind(done, CopiedReply)
    }
