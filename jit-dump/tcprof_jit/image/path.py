"""The path that one call takes: from a program's landing point, through a site, to the next landing point."""

import itertools
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from iced_x86 import FlowControl, Mnemonic, Register

from tcprof_core.documents.recording import ALTERNATIVES, Recording
from tcprof_core.errors import BadInput, CannotMeasure
from tcprof_jit.image.frame import drops_frame
from tcprof_jit.image.listing import Image, Listing
from tcprof_jit.image.sites import Site
from tcprof_jit.image.stages import Stage, stages
from tcprof_jit.x86.decode import BRANCH_SIZE, ENDS_FLOW, Line
from tcprof_jit.x86.emulator import Emulator
from tcprof_jit.x86.roles import Kind, Role
from tcprof_jit.x86.trace import use

#: A function's index in its program, and a line's index in that function.
_Place = tuple[int, int]


# This is not frozen, since a long path has many steps and a frozen dataclass is slow to make.
@dataclass(slots=True)
class Step:
    line: Line
    #: The name of the function or thunk that holds it.
    function: str
    #: Whether it is a branch that is taken.
    taken: bool
    #: True for the return of a frame that the call left behind, which runs when the chain ends.
    deferred: bool = False


@dataclass(frozen=True)
class CallPath:
    listing: Listing
    site: Site
    #: The offset in the main function at which a call to this program lands.
    landing: int
    steps: Sequence[Step]
    #: False if the path runs through code that is not known: a nameless thunk, or an unresolved call.
    complete: bool
    #: False if the program's own branches or helper calls make this only the shortest of its paths.
    exact: bool
    #: Thunks that are shown in their standard form, because kernel text was not readable.
    standard_thunks: Sequence[str]
    #: The prologue of the chain's first program up to the landing point, which calls skip.
    lead_in: Sequence[Step] = ()

    @property
    def kind(self) -> Kind:
        return self.site.kind

    @property
    def spared_returns(self) -> int:
        """The returns that skip the ITS thunk. The counts add it, so that they are the same on every load."""
        return sum(step.line.is_spared for step in self.steps)

    @property
    def instructions_per_call(self) -> int | None:
        return len(self.steps) + self.spared_returns if self.complete else None

    @property
    def bytes_per_call(self) -> int | None:
        listed = sum(len(step.line.code) for step in self.steps)
        return listed + BRANCH_SIZE * self.spared_returns if self.complete else None

    @property
    def taken_branches_per_call(self) -> int | None:
        return sum(step.taken for step in self.steps) + self.spared_returns if self.complete else None


def typical_program(image: Image) -> str | None:
    """Choose a program with a site. Prefer one whose slot is filled, and then one that is itself called."""
    called = [slot.program for slot in image.shape.slots]
    with_empty_slots = None
    for name in dict.fromkeys((*called, image.shape.entry, *image.programs)):
        functions = image.functions(name) if name in image.programs else []
        kinds = {site.kind for listing in functions for site in listing.sites}
        if kinds - {Kind.DIRECT_NOP}:
            return name
        with_empty_slots = with_empty_slots or (name if kinds else None)
    return with_empty_slots


def first_path(image: Image, program: str | None = None) -> CallPath | None:
    """Return the path through the first site of `program` or of a typical one, or None without a site."""
    if image.name in ALTERNATIVES:
        return _stage_path(image)
    program = program or typical_program(image)
    sites = (
        ((listing, site) for listing in image.functions(program) for site in listing.sites) if program else ()
    )
    return next((path_through(image, listing, site) for listing, site in sites), None)


def _stage_path(image: Image) -> CallPath | None:
    """Return the path from the start of stage 1 to the start of stage 2."""
    try:
        first, second, *_ = stages(image)
    except CannotMeasure:
        if image.lenient:
            return None
        raise
    return _Walk(image, image.functions(image.shape.entry)[0]).between(first, second)


def call_path(recording: Recording, shape: str) -> CallPath:
    """Return the path of one typical call. In the reference chain, that is the call from link1 to link2."""
    path = first_path(Image(recording, shape))
    if path is None:
        raise BadInput(f"the {shape} programs of {recording.name} make no tail call")
    return path


def landing_offset(image: Image, main: Listing, site: Site) -> int:
    """Return the offset at which calls land, as the site's code says, or else as the prologue implies."""
    place = image.locate(site.transfer.target) if site.kind is Kind.DIRECT_JMP else None
    offset = place[2] if place else site.landing_offset or None
    if offset is not None and offset in main.index_at:
        return offset
    if any(map(drops_frame, site.lines)):
        push = next((i for i, line in enumerate(main.lines) if line.does(Mnemonic.PUSH, Register.RBP)), 0)
        return main.lines[push - (push > 0 and main.lines[push - 1].role is Role.LANDING_PAD)].offset
    # A site that unwinds nothing hands its whole frame on, so the callee skips all that builds one.
    rest = main.lines[main.frame_end : main.prologue_end]
    unwinds = site.with_role(Role.UNWIND) or not any(Register.RSP in use(line).writes for line in rest)
    return main.lines[main.frame_end if unwinds else main.prologue_end].offset


def path_through(image: Image, listing: Listing, site: Site) -> CallPath:
    return _Walk(image, listing).through(site)


class _Walk:
    def __init__(self, image: Image, listing: Listing) -> None:
        self.image = image
        self.listing = listing
        self.functions = image.functions(listing.program)
        self.steps: list[Step] = []
        self.complete = True
        self.standard: list[str] = []
        self._machine = Emulator()

    def through(self, site: Site) -> CallPath:
        main = self.functions[0]
        landing = landing_offset(self.image, main, site)
        goal = self.listing.index, self.listing.index_at[site.offset]
        body = max(main.index_at[landing], main.prologue_end)
        route = self._route((0, body), goal.__eq__, into_calls=True)
        if not route:
            self.complete = False
            route = self._route((self.listing.index, self.listing.prologue_end), goal.__eq__) or [goal]
        self._add_prologue(main, 0, main.index_at[landing])
        lead_in = self.steps
        # The JIT's own branches may go another way in the first call of a chain than in the later ones.
        for _ in range(2):
            self.steps = []
            self._add_prologue(main, main.index_at[landing], body)
            if route[0][0]:
                self._add_prologue(self.listing, 0, self.listing.prologue_end)
            self._add_route(route)
            passes_sites = any(step.line.label == "out" for step in self.steps)
            self._add_site(site)
        if site.transfer.role is Role.TRANSFER:
            self._add_thunk(site.transfer, deferred=False)
        calls = [place for place, after in itertools.pairwise(route) if place[0] != after[0]]
        for function, index in reversed(calls):
            self._add_return((function, index + 1))

        entered = [self._line(place) for place in calls]
        exact = not passes_sites and not any(_is_open(s.line) and s.line not in entered for s in self.steps)
        standard = list(dict.fromkeys(self.standard))
        return CallPath(self.listing, site, landing, self.steps, self.complete, exact, standard, lead_in)

    def between(self, first: Stage, second: Stage) -> CallPath:
        main, transfer = self.listing, second.site.transfer
        start = main.index_at.get(first.offset, 0)
        if first.function:
            self._add_return((first.function, 0), deferred=False)
            start = main.index_at[first.site.end]
        route = self._route((0, start), lambda place: self._line(place) is transfer)
        self._add_route(route)
        self._add(transfer, main, taken=True)
        if transfer.role is Role.TRANSFER:
            self._add_thunk(transfer, deferred=False)
        complete, standard = self.complete and bool(route), list(dict.fromkeys(self.standard))
        return CallPath(main, second.site, first.offset, self.steps, complete, True, standard)

    def _line(self, place: _Place) -> Line:
        return self.functions[place[0]].lines[place[1]]

    def _add(self, line: Line, function: Listing, taken: bool, deferred: bool = False) -> None:
        self.steps.append(Step(line, function.name, taken, deferred))
        # The program's own instructions cannot touch what the JIT's branches test.
        if line.role.part != "body" or (taken and line.role is Role.CALL):
            self._machine.run(line, taken)

    def _add_route(self, route: Sequence[_Place], deferred: bool = False) -> None:
        """Add a step for each place of the route but the last."""
        for place, following in itertools.pairwise(route):
            taken = following != (place[0], place[1] + 1)
            self._add(self._line(place), self.functions[place[0]], taken, deferred)
            if following[0] != place[0]:
                self._add_prologue(self.functions[following[0]], 0, following[1])

    def _add_prologue(self, function: Listing, index: int, end: int) -> None:
        while index < end:
            line = function.lines[index]
            ahead = line.label == "<local>" and (line.target_offset or 0) > line.offset
            taken = ahead and (not line.is_conditional_jump or self._machine.holds(line))
            self._add(line, function, taken)
            index = function.index_at[line.target_offset or 0] if taken else index + 1

    def _add_site(self, site: Site) -> None:
        """Add the site's steps up to its transfer. Where there are two ways, the counter's value decides."""
        ways = _ways_to_transfer(site)
        line = site.lines[0]
        for _ in site.lines:
            if line is site.transfer or line not in ways:
                break
            following = ways[line][-1 if len(ways[line]) == 1 or self._machine.holds(line) else 0]
            self._add(line, self.listing, following.offset != line.end or line.does(Mnemonic.CALL))
            line = following
        self._add(site.transfer, self.listing, taken=True)

    def _add_return(self, start: _Place, deferred: bool = True) -> None:
        route = self._route(start, lambda place: self._line(place).role is Role.RETURN)
        if not route:
            self.complete = False
            return
        self._add_route(route, deferred)
        last = self._line(route[-1])
        self.steps.append(Step(last, self.functions[start[0]].name, taken=True, deferred=deferred))
        self._add_thunk(last, deferred)

    def _add_thunk(self, jump: Line, deferred: bool) -> None:
        if jump.target is None:
            return
        run = self.image.thunks.run(jump.target)
        self.complete = self.complete and run is not None
        for thunk, line in run or ():
            flow = line.instruction.flow_control
            self.steps.append(
                Step(line, thunk.name or "thunk", flow in (*ENDS_FLOW, FlowControl.CALL), deferred)
            )
            if not thunk.recorded:
                self.standard.append(thunk.name)

    def _route(
        self, start: _Place, arrived: Callable[[_Place], bool], into_calls: bool = False
    ) -> list[_Place]:
        """Find the shortest route from `start`, with both its ends. Return an empty list if there is none."""
        came_from: dict[_Place, _Place | None] = {start: None}
        queue = deque([start])
        while queue:
            place = queue.popleft()
            if arrived(place):
                route = [place]
                while (previous := came_from[route[-1]]) is not None:
                    route.append(previous)
                return route[::-1]
            for following in self._successors(place, into_calls):
                if following not in came_from:
                    came_from[following] = place
                    queue.append(following)
        return []

    def _successors(self, place: _Place, into_calls: bool) -> Iterator[_Place]:
        function, line = self.functions[place[0]], self._line(place)
        if line.role is Role.CALL and into_calls and (callee := self._callee(function, line)):
            yield callee, self.functions[callee].prologue_end
        elif line.label in ("<local>", "out") and line.instruction.flow_control != FlowControl.CALL:
            yield place[0], function.index_at[line.target_offset or 0]
        if line.instruction.flow_control not in ENDS_FLOW and place[1] + 1 < len(function.lines):
            yield place[0], place[1] + 1

    def _callee(self, function: Listing, call: Line) -> int | None:
        if function.address is not None:
            place = self.image.locate(call.target)
            return place[1] if place and place[0] == function.program else None
        # Without addresses, a call is certain only if it is the one way into the one subprogram.
        alone = len(self.functions) == 2 and function.index == 0
        return (
            1
            if alone and all(line is call or line.role is not Role.CALL for line in function.lines)
            else None
        )


def _ways_to_transfer(site: Site) -> dict[Line, list[Line]]:
    """Map each instruction to its successors that lead to the transfer, with the fall-through first."""
    at = {line.offset: line for line in site.lines}
    edges = {}
    for line in site.lines:
        # A patch point that skips the site stands for the nop that it is once the slot is filled.
        falls = line.role is Role.PATCH or not (
            line.instruction.flow_control in ENDS_FLOW or line.does(Mnemonic.CALL)
        )
        edges[line] = [at[to] for to in (line.end if falls else None, line.target_offset) if to in at]
    reaching = {site.transfer}
    while more := {
        line for line in site.lines if line not in reaching and reaching.intersection(edges[line])
    }:
        reaching |= more
    return {line: [to for to in edges[line] if to in reaching] for line in reaching}


def _is_open(line: Line) -> bool:
    """Return whether the program's own logic, or a function that it calls, decides what runs next."""
    return line.role is Role.CALL or (line.role is Role.BODY and line.is_conditional_jump)
