"""From sampled addresses to a chain's programs, parts and instructions."""

import bisect
import functools
import io
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tcprof_analyze.calls.skid import Predecessors
from tcprof_core.documents.profiles import BPF_PREFIX, Attribution, Location, Profile, Stack
from tcprof_core.documents.recording import Recording
from tcprof_flame import events, names, perf_script, sources
from tcprof_flame.perf_script import Frame
from tcprof_jit.image.listing import Image
from tcprof_jit.image.thunks import Thunk
from tcprof_jit.x86 import text
from tcprof_jit.x86.decode import Line

#: The root and the harness of a replay.
REPLAY, REPLAY_LOOP = "replay", "test_loop"


class Hit(NamedTuple):
    """A frame of a sample."""

    name: str
    #: For the chain's own code: the part, and where it is known, the index of the instruction.
    part: str = ""
    location: int | None = None


@dataclass(frozen=True)
class _SampledFunction:
    addresses: range
    #: The index of its first Location, and each one's offset.
    first: int
    offsets: Sequence[int]


class CodeMap:
    """The instructions of one load or placement, by address."""

    def __init__(
        self,
        recording: Recording,
        shape: str,
        *,
        placed: Mapping[str, Sequence[range]] | None = None,
        executed: Mapping[tuple[str, int], int] | None = None,
        programs: Collection[str] | None = None,
    ) -> None:
        """`placed` is where a replay put each function, by name; `executed` is by name and offset.

        With `programs`, the recording's others are no part of the chain.
        """
        image = Image(recording, shape, lenient=True)
        self.locations: list[Location] = []
        self._placed, self._executed = placed, executed or {}
        self._functions: list[_SampledFunction] = []
        own = [name for name in image.programs if programs is None or name in programs]
        for listing in (function for name in own for function in image.functions(name)):
            addresses = [] if listing.address is None else [listing.address]
            self._add(listing.name, BPF_PREFIX + listing.name, addresses, listing.lines)
        # In a kernel, the return thunk is every function's. In a replay it is the chain's alone.
        thunks = list(_site_thunks(image)) if placed is None else image.thunks.all()
        self._thunk_names = dict.fromkeys(thunk.name for thunk in thunks)
        for name in self._thunk_names:
            # Those without a name were made at run time, one for each site, and are alike.
            alike = [thunk for thunk in thunks if thunk.name == name]
            addresses = [thunk.address for thunk in alike]
            self._add(name or "thunk", name or "unnamed_thunk", addresses, alike[0].lines())
        self._functions.sort(key=lambda function: function.addresses.start)

    def _add(self, name: str, frame: str, addresses: Sequence[int], lines: Sequence[Line]) -> None:
        if self._placed is not None:
            addresses = [span.start for span in self._placed.get(name, ())]
        if not addresses:
            return
        offsets = [line.offset for line in lines]
        for start in addresses:
            self._functions.append(
                _SampledFunction(range(start, start + lines[-1].end), len(self.locations), offsets)
            )
        for line in lines:
            executed = self._executed.get((name, line.offset), 0) if self._executed else None
            self.locations.append(
                Location(
                    frame=frame,
                    offset=line.offset,
                    text=text.text(line),
                    part=line.role.part,
                    executed=executed,
                )
            )

    def hit(self, frame: Frame) -> Hit:
        position = bisect.bisect_right(
            self._functions, frame.address, key=lambda function: function.addresses.start
        )
        if position and frame.address in (function := self._functions[position - 1]).addresses:
            within = bisect.bisect_right(function.offsets, frame.address - function.addresses.start) - 1
            location = self.locations[function.first + within]
            return Hit(location.frame, location.part, function.first + within)
        if self._placed is not None:
            in_harness = any(frame.address in span for spans in self._placed.values() for span in spans)
            return Hit(REPLAY_LOOP if in_harness else names.UNKNOWN)
        # Where kernel text cannot be read, a thunk may be longer than its standard form.
        return Hit(frame.symbol, "thunk") if frame.symbol in self._thunk_names else plain_hit(frame)


def _site_thunks(image: Image) -> Iterator[Thunk]:
    targets = {site.transfer.target for _, site in image.sites() if not site.kind.direct}
    return (thunk for thunk in image.thunks.all() if thunk.address in targets)


def plain_hit(frame: Frame) -> Hit:
    return Hit(names.as_text(names.strip_tag(names.frame_name(frame))))


class _AlikeSamples(NamedTuple):
    #: As perf printed it.
    event: str
    command: str
    #: The innermost comes first.
    frames: Sequence[Frame]
    weight: float
    samples: int


def add_samples(
    profile: Profile, script_text: bytes, code: CodeMap | None = None, path: Sequence[int] = ()
) -> None:
    """Fill in a profile's stacks, code and losses from the output of `perf script`.

    With a `path`, which is the addresses that one run executes, each sample is charged to
    the instruction that ran before it. Of a watched profile's samples, which are the whole machine's,
    only the chain's are kept.
    """
    with sources.text_blocks(io.BytesIO(script_text), "perf's output") as blocks:
        read = perf_script.read(blocks, lambda frame: frame)
    profile.code, profile.lost = code.locations if code else [], read.lost
    landed = [
        _AlikeSamples(event, command, frames, weight, count)
        for event, tallies in read.tallies.items()
        for (command, frames), (weight, count) in tallies.items()
    ]
    _count(profile, landed, code)
    drawn = [event for event in read.tallies if events.base_name(event) == profile.events[0]]
    if drawn and all(map(events.is_precise, drawn)):
        profile.attribution = Attribution.PRECISE
    elif path:
        profile.attribution, profile.raw_stacks = Attribution.PREVIOUS, profile.stacks
        for location in profile.code:
            location.raw_samples, location.samples = location.samples, {}
        _count(profile, _charged(landed, Predecessors(path)), code)


def _charged(landed: Iterable[_AlikeSamples], before: Predecessors) -> Iterator[_AlikeSamples]:
    for alike in landed:
        if not alike.frames or events.is_precise(alike.event):
            yield alike
            continue
        for address, count in before.charge(alike.frames[0].address, alike.samples).items():
            frames = [alike.frames[0]._replace(address=address), *alike.frames[1:]]
            yield alike._replace(frames=frames, weight=alike.weight * count / alike.samples, samples=count)


def _count(profile: Profile, groups: Iterable[_AlikeSamples], code: CodeMap | None) -> None:
    hit_of = functools.cache(code.hit if code else plain_hit)
    stacks: dict[tuple[str, ...], Stack] = {}
    profile.empty = profile.unresolved = shared_thunk = 0
    for printed, command, sampled, weight, count in groups:
        # A hybrid CPU has a cycles event for each kind of core.
        event, hits = events.base_name(printed), list(map(hit_of, sampled))
        if profile.method == "watch" and not any(
            hit.part and hit.name.startswith(BPF_PREFIX) for hit in hits
        ):
            shared_thunk += count if hits and hits[0].part else 0
            continue
        frames = _frames(profile, command, hits)
        stack = stacks.setdefault((event, *frames), Stack(frames=frames, event=event, samples=0, weight=0))
        stack.samples += count
        stack.weight += weight
        profile.empty += 0 if hits else count
        profile.unresolved += count if hits and hits[0].name.startswith("[") else 0
        if hits and hits[0].location is not None:
            at = profile.code[hits[0].location].samples
            at[event] = at.get(event, 0) + count
    profile.stacks = [stacks[key] for key in sorted(stacks)]
    if shared_thunk:
        profile.warnings.append(
            f"{shared_thunk:,} samples hit a thunk that the chain's indirect sites jump through. The whole "
            "kernel shares it, so they are left out, and the chain costs more than is shown."
        )


def _frames(profile: Profile, command: str, hits: Sequence[Hit]) -> list[str]:
    if profile.method == "replay":
        # A replay's samples have no callers, but a subprogram runs only under its program.
        program, is_subprogram, _ = hits[0].name.rpartition(".sub") if hits else ("", "", "")
        command, hits = REPLAY, [*hits, Hit(program)] if is_subprogram else hits
    frames = names.stack_names(names.as_text(command), [hit.name for hit in hits])
    return [*frames, hits[0].part] if hits and hits[0].part else frames
