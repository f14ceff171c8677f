"""One shape on one kernel, as `dump-jit` shows it and `diff-jit` compares it."""

from dataclasses import dataclass
from functools import cached_property

from tcprof_core.documents.recording import ALTERNATIVES, OWN_PROGRAMS, NotLoaded, Recording
from tcprof_jit.diff import calls
from tcprof_jit.image import description
from tcprof_jit.image.listing import Image
from tcprof_jit.image.path import CallPath, first_path, path_through


@dataclass(frozen=True)
class DiffSide:
    """One side of a diff. If the kernel `rejected` it, all else is None. Without a site, `path` is None."""

    image: Image | None = None
    path: CallPath | None = None
    rejected: str | None = None

    @property
    def not_loaded(self) -> list[NotLoaded]:
        return self.image.shape.not_loaded if self.image else []

    @cached_property
    def not_understood(self) -> dict[str, int]:
        """The number of tail calls in each program whose code tcprof does not understand."""
        image = self.image
        if image is None:
            return {}
        if image.name in ALTERNATIVES:
            return {} if self.path else {image.shape.entry: image.shape.depth}
        # The links of the reference chain are all alike.
        alike = self.path and image.name not in OWN_PROGRAMS
        programs = [self.path.listing.program] if self.path and alike else image.programs
        return {name: missing for name in programs if (missing := image.not_understood(name))}

    @property
    def staged(self) -> bool:
        """Whether it is an alternative, which has stages in place of sites."""
        return self.image is not None and self.image.name in ALTERNATIVES

    @property
    def unit(self) -> str:
        return "stage" if self.staged else "tail call"

    @property
    def caveats(self) -> list[str]:
        notes = description.caveats(self.path) if self.path else []
        if missing := sum(self.not_understood.values()):
            first, *others = self.not_understood
            where = f"{first} and {len(others)} more" if others else first
            notes.append(
                f"the code of {calls.counted(missing, self.unit)}, in {where}, is not understood. "
                "It is shown as plain disassembly, and not counted."
            )
        return notes

    @property
    def call(self) -> calls.LocatedSite | None:
        """The site that `path` goes through."""
        sites = calls.of_program(self.image, self.path.listing.program) if self.image and self.path else []
        return next((call for call in sites if self.path and call.site is self.path.site), None)

    @property
    def aspects(self) -> dict[str, str]:
        return description.describe(self.image, self.path) if self.image and self.path else {}


def side_of(recording: Recording, shape: str) -> DiffSide:
    if shape in recording.rejected:
        return DiffSide(rejected=recording.rejected[shape])
    image = Image(recording, shape, lenient=True)
    if shape in OWN_PROGRAMS and (sites := calls.of_image(image)):
        call = max(sites, key=lambda call: calls.interest(image, call))
        return DiffSide(image, path_through(image, call.listing, call.site))
    return DiffSide(image, first_path(image))
