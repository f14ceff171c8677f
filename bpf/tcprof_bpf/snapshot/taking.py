"""Taking a snapshot, from finding the program to writing the setup file."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tcprof_bpf import capture
from tcprof_bpf.objects import names
from tcprof_bpf.objects.loaded import Selector
from tcprof_bpf.runner import client as runner
from tcprof_bpf.runner import requests
from tcprof_bpf.runner.replies import CapturedReply, CopiedReply, NowReply, Reply, of_kind
from tcprof_bpf.snapshot import contents, datapath, network, packets, survey
from tcprof_bpf.snapshot.folder import SETUP, Draft
from tcprof_bpf.snapshot.packets import SavedPackets
from tcprof_bpf.snapshot.survey import Hooked
from tcprof_core import files, progress, saved
from tcprof_core.documents.machine import SavedMachine
from tcprof_core.documents.snapshot import TakenSnapshot
from tcprof_core.errors import BadInput
from tcprof_kernels.machine import Machine, Needs

_LONGEST_CAPTURE_S = 3600
_PCAP_LIMIT = 64 << 30


@dataclass(frozen=True)
class SnapshotRequest:
    """What the user asks to have taken."""

    objects: Sequence[Path]
    selector: Selector | None = None
    device: str | None = None
    capture_s: float | None = None
    pcap: Path | None = None


def needs(request: SnapshotRequest) -> Needs:
    """Check a request, and say what a machine needs for it."""
    if not (request.selector or request.device):
        raise BadInput("no loaded program is named", "Add --dev, --id, --name or --pinned.")
    if not request.objects:
        raise BadInput("no object is named", "Add --object FILE.")
    if request.capture_s is not None and request.pcap:
        raise BadInput("--capture and --pcap both give the packets", "Give only one of them.")
    if request.capture_s is not None and not 0 < request.capture_s <= _LONGEST_CAPTURE_S:
        raise BadInput(
            f"--capture {request.capture_s:g} is not a time", f"Give up to {_LONGEST_CAPTURE_S} seconds."
        )
    return Needs(files=runner.files() | (packets.files() if request.capture_s else {}), tools=["ip"])


def take(
    machine: Machine, label: str, request: SnapshotRequest, draft: Draft, speller: contents.Speller
) -> TakenSnapshot:
    """Write a snapshot of a machine that has `needs(request)`."""
    traffic = _copy_capture(request.pcap, draft) if request.pcap else SavedPackets()
    with progress.task(f"matching the programs on {label}"):
        offered, on_devices = survey.find(machine, request.selector, request.device)
        matched = datapath.find(machine, offered, request.objects)
    entry, links = matched.entry, network.read(machine)
    copier = contents.Copier(machine, matched, speller)
    with progress.task("copying the maps, and capturing" if request.capture_s else "copying the maps"):
        replies = _copy(machine, request, entry, copier)
        state = copier.save(of_kind(replies, CopiedReply), of_kind(replies, NowReply)[0].ns, draft)
    for outcome in of_kind(replies, CapturedReply):
        traffic = packets.save(machine, outcome, links.devices, state.by_cpu, draft)
    if state.by_cpu and not request.capture_s:
        state.warnings.append(packets.of_other_cpus(state.by_cpu))
    warnings = [*_others_on_hook(entry, on_devices), *matched.missing, *state.warnings, *links.warnings]
    warnings += traffic.warnings
    machine_file = saved.encode(SavedMachine(name=label, kernel=machine.facts, warnings=warnings))
    if not traffic.file:
        warnings.append("With no packets, commands use a made-up one. Add --capture SECONDS or --pcap FILE.")
    options = {
        "object": [
            draft.write(f"objects/{one.object.path.name}", [one.object.original]) for one in matched.objects
        ],
        "entry": next(iter(matched.programs)),
        "type": entry.type,
        "pcap": traffic.file,
        "prepare": draft.write("prepare.sh", [links.script.encode()]),
        "machine": draft.write("machine.json", [machine_file]),
        "slot": {f"{slot.map}:{slot.index}": slot.program for slot in matched.slots},
        "context": _context(entry, traffic.context),
        "global": state.globals,
        "max-entries": state.sizes,
        "map": {taken.name: taken.file for taken in state.maps if taken.file},
    }
    draft.write_setup(options, warnings)
    return TakenSnapshot(
        folder=str(draft.destination),
        setup=str(draft.destination / SETUP),
        kernel=label,
        release=machine.facts.release,
        programs=list(matched.programs),
        entry_id=entry.program.id,
        attached=[f"{place.hook} on {place.device}" for place in entry.attachments],
        slots=len(matched.slots),
        globals=len(state.globals),
        maps=state.maps,
        devices=len(links.devices),
        routes=links.routes,
        neighbours=links.neighbours,
        packets=traffic.count,
        warnings=warnings,
    )


def _copy_capture(path: Path, draft: Draft) -> SavedPackets:
    readable = files.on_disk(path, limit=_PCAP_LIMIT)
    total = capture.sample(path, 1, longest=capture.FRAME_SIZES[-1]).total
    with files.reading(path), readable.open("rb") as stream:
        blocks = iter(functools.partial(stream.read, files.MIB), b"")
        return SavedPackets(draft.write(packets.FILE, blocks), total)


def _copy(machine: Machine, request: SnapshotRequest, entry: Hooked, copier: contents.Copier) -> list[Reply]:
    """Copy the maps, and capture at once, so that the packets are those that met this state."""
    script = [*copier.copy(), requests.ReadTime()]
    if request.capture_s:
        # A bond's packets carry the index of its member, so none is left out without need.
        ifindex = entry.attachments[0].index if entry.is_elsewhere else 0
        script = [packets.load_probe(entry, ifindex), *script, packets.capture(request.capture_s)]
    script += copier.look_again()
    replies = runner.execute(machine, script, timeout=survey.TIMEOUT_S + (request.capture_s or 0))
    packets.check(replies)
    return replies


def _context(entry: Hooked, seen: tuple[int, int, int] | None) -> dict[str, int]:
    """Choose the test run's context: that of most captured packets, or else the program's first device."""
    if seen is None and entry.attachments:
        place = entry.attachments[0]
        seen = place.index, 0 if "egress" in place.hook else place.index, 0
    fields = dict(zip(("ifindex", "ingress_ifindex", "mark"), seen or (), strict=False))
    if entry.type == "xdp":
        fields.pop("ifindex", None)
    return {name: value for name, value in fields.items() if value}


def _others_on_hook(entry: Hooked, on_devices: Sequence[Hooked]) -> Iterator[str]:
    """Say what else a packet runs on its way through the entry's hooks."""
    if entry.behind:
        yield f"{entry.program.name} runs behind {entry.behind}, whose own instructions are left out."
    hooks = {(place.device, place.hook) for place in entry.attachments}
    if plugins := [str(other.program) for other in on_devices if other.behind is entry.program]:
        yield f"A guest lacks the extensions that replace functions of the entry: {names.listed(plugins, 8)}."
    others = [
        str(other.program)
        for other in on_devices
        if other.program not in (entry.program, entry.behind)
        and other.behind is not entry.program
        and hooks.intersection((place.device, place.hook) for place in other.attachments)
    ]
    if others:
        yield f"The same hook also runs {names.listed(others, 8)}. Take each in a snapshot of its own."
