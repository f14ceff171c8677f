"""The path that one call takes: from a program's landing point, through a site, to the next landing point."""

import itertools
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from iced_x86 import FlowControl

from tcprof_core.documents.recording import Recording
from tcprof_core.errors import BadInput
from tcprof_jit.image.listing import Image, Listing
from tcprof_jit.image.sites import Site
from tcprof_jit.x86.decode import ENDS_FLOW, Line
from tcprof_jit.x86.roles import Kind, Role

#: A function's index in its program, and a line's index in that function.
_Place = tuple[int, int]


@dataclass(frozen=True)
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

    @property
    def kind(self) -> Kind:
        return self.site.kind

    @property
    def instructions_per_call(self) -> int | None:
        return len(self.steps) if self.complete else None

    @property
    def bytes_per_call(self) -> int | None:
        return sum(len(step.line.code) for step in self.steps) if self.complete else None

    @property
    def taken_branches_per_call(self) -> int | None:
        return sum(step.taken for step in self.steps) if self.complete else None


def typical_program(image: Image) -> str | None:
    """A program with a site. One whose slot is filled comes first, and then one that is itself called."""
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
    """The path through the first site of `program`, or of a typical one. None if there is no site."""
    program = program or typical_program(image)
    sites = (
        ((listing, site) for listing in image.functions(program) for site in listing.sites) if program else ()
    )
    return next((path_through(image, listing, site) for listing, site in sites), None)


def call_path(recording: Recording, shape: str) -> CallPath:
    """The path of one typical call. Of the reference chain, that is the call from link1 to link2."""
    path = first_path(Image(recording, shape))
    if path is None:
        raise BadInput(f"the {shape} programs of {recording.name} make no tail call")
    return path


def landing_offset(image: Image, main: Listing, site: Site) -> int:
    """Where calls land, as the site's own code says, or else as the prologue implies."""
    place = image.locate(site.transfer.target) if site.kind is Kind.DIRECT_JMP else None
    offset = place[2] if place else site.landing_offset
    if offset is not None and offset in main.index_at:
        return offset
    # A site that unwinds nothing hands its whole frame on, so the callee skips its whole prologue.
    return main.lines[main.frame_end if site.with_role(Role.UNWIND) else main.prologue_end].offset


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

    def through(self, site: Site) -> CallPath:
        landing = landing_offset(self.image, self.functions[0], site)
        goal = self.listing.index, self.listing.index_at[site.offset]
        route = self._route((0, self.functions[0].index_at[landing]), goal.__eq__, into_calls=True)
        if not route:
            self.complete = False
            self._add_prologue(landing)
            route = self._route((self.listing.index, 0), goal.__eq__) or [goal]
        self._add_route(route)
        for line in site.lines:
            if line.role is not Role.TRAP:
                taken = line is site.transfer or line.instruction.flow_control == FlowControl.CALL
                self.steps.append(Step(line, self.listing.name, taken))
        if site.transfer.role is Role.TRANSFER:
            self._add_thunk(site.transfer, deferred=False)
        calls = [place for place, after in itertools.pairwise(route) if place[0] != after[0]]
        for function, index in reversed(calls):
            self._add_return((function, index + 1))

        entered = [self._line(place) for place in calls]
        exact = not any(_is_open(step.line) and step.line not in entered for step in self.steps)
        passed_sites = sum(step.line.label == "out" for step in self.steps) > sum(
            line.label == "out" for line in site.lines
        )
        standard = list(dict.fromkeys(self.standard))
        return CallPath(
            self.listing, site, landing, self.steps, self.complete, exact and not passed_sites, standard
        )

    def _line(self, place: _Place) -> Line:
        return self.functions[place[0]].lines[place[1]]

    def _add_route(self, route: Sequence[_Place], deferred: bool = False) -> None:
        """All but the last place."""
        for place, following in itertools.pairwise(route):
            taken = following != (place[0], place[1] + 1)
            self.steps.append(Step(self._line(place), self.functions[place[0]].name, taken, deferred))

    def _add_prologue(self, landing: int) -> None:
        """What is certain to run before a subprogram, when the way into it is not known."""
        main = self.functions[0]
        if self.listing is not main:
            self._add_route(self._route((0, main.index_at[landing]), lambda at: at[1] >= main.prologue_end))

    def _add_return(self, start: _Place) -> None:
        route = self._route(start, lambda place: self._line(place).role is Role.RETURN)
        if not route:
            self.complete = False
            return
        self._add_route(route, deferred=True)
        last = self._line(route[-1])
        self.steps.append(Step(last, self.functions[start[0]].name, taken=True, deferred=True))
        self._add_thunk(last, deferred=True)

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
        """The shortest way, with both its ends. Empty if there is none."""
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
        if place[1] < function.prologue_end and line.instruction.is_jcc_short_or_near:
            # From 6.12 the prologue asks whether rax holds the count or a pointer to it. A site in a main
            # function hands on the count, and only one in a subprogram hands on the pointer.
            yield place[0], function.index_at[line.target_offset or 0] if self.listing.index else place[1] + 1
            return
        if line.role is Role.CALL and into_calls and (callee := self._callee(function, line)):
            yield callee, 0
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


def _is_open(line: Line) -> bool:
    """Whether the program's own logic, or a function that it calls, decides what runs next."""
    return line.role is Role.CALL or (line.role is Role.BODY and line.instruction.is_jcc_short_or_near)
