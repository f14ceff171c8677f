"""The outputs that `run` and `replay` share."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Annotated

import typer

from tcprof.commands import groups
from tcprof.finish import Outputs
from tcprof_analyze.present.blocks import Presentation
from tcprof_core.documents.measurement import Measurement
from tcprof_core.errors import BadInput


@dataclass(frozen=True)
class CostOutputs(Outputs):
    plot_depth: int | None = None
    published: bool = False

    def check(self) -> None:
        if self.plot_depth is not None and self.plot is None:
            raise BadInput("--plot-depth is for a plot, and none was asked for", "Add --plot FILE.")
        super().check()

    def check_depth(self, timed: Collection[int]) -> None:
        if self.plot_depth is not None and self.plot_depth not in timed:
            raise BadInput(
                f"--plot-depth {self.plot_depth} is not a depth that is timed", "Choose one that is."
            )

    def present(self, result: Measurement, *, validated: bool = False) -> Presentation:
        from tcprof_analyze.present.measurement import present

        return present(result, published=self.published, plot_depth=self.plot_depth, validated=validated)


_OPTIONS = {
    **groups.OUTPUTS.declared,
    "plot_depth": Annotated[
        int | None,
        typer.Option("--plot-depth", min=0, help="The depth of the plot's bars. Default: the greatest."),
    ],
    "published": Annotated[bool, typer.Option("--published", help="Add Paul Chaignon's figures of 2021.")],
}
Costs = Annotated[CostOutputs, groups.Group(CostOutputs, _OPTIONS)]
