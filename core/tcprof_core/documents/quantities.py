"""What any saved result offers to `compare`."""

from dataclasses import dataclass

from tcprof_core.documents.facts import KernelFacts


@dataclass(frozen=True, kw_only=True)
class Quantity:
    """One measured thing. Two results are compared quantity by quantity, paired by `label`."""

    kernel: str
    label: str
    unit: str
    #: For a result of `run` or `replay`: the shape, and whether this is the time of a call or of a run.
    shape: str | None = None
    per_call: bool = False
    #: Whether it is of many flows, and so leaves out the loop that a time of one packet includes.
    fed: bool = False
    #: Whether it is of a trace's replay, whose data lies where one guest put it.
    traced: bool = False
    #: One for each round, in time order.
    samples: list[float]
    #: The machine that did the timing.
    machine: KernelFacts
    #: How it was timed. A "replay" is compared only with another.
    method: str = "time"
    higher_is_better: bool = False
    #: Settings that bear on the value, by name. A difference in one of them draws a warning.
    conditions: tuple[tuple[str, str], ...] = ()
    #: `Round.control_ns` for each sample, where the machine's own speed was measured.
    reference_ns: list[float] | None = None

    @property
    def emulated(self) -> bool:
        return self.machine.emulated
