"""Reading `--flows` and the options that go with it, as they are typed."""

import re
from decimal import Decimal

from tcprof_core.documents.flows import Flows
from tcprof_core.errors import BadInput

_NUMBER = r"([0-9]{1,12}(?:\.[0-9]{1,6})?|\.[0-9]{1,6})"
_FACTORS = {"": 1, "k": 1000, "m": 1_000_000}


def parse(
    *,
    flows: str | None = None,
    cpus: str | None = None,
    popularity: str | None = None,
    new_flows: str | None = None,
    network: str | None = None,
    shared: bool = False,
    stream: bool = False,
) -> Flows | None:
    """Read the options. Return None if none was given."""
    if flows is None and cpus is None and not stream:
        given = {"--popularity": popularity, "--new-flows": new_flows, "--sources": network}
        for option, value in (given | {"--shared": shared or None}).items():
            if value is not None:
                raise BadInput(f"{option} goes with --flows", f"Add --flows 1k, or leave {option} out.")
        return None
    chosen = Flows(
        counts=(1,) if flows is None else _counts("--flows", flows, "1,1k,1M"),
        cpus=(1,) if cpus is None else _counts("--cpus", cpus, "1,2,4"),
        zipf=0.0 if popularity is None else _exponent(popularity),
        new_share=0.0 if new_flows is None else _share(new_flows),
        sources=network or "",
        shared=shared,
        stream=stream,
    )
    if shared and max(chosen.cpus) == 1:
        raise BadInput("--shared gives every flow to several CPUs, and there is one", "Add --cpus 1,2.")
    return chosen


def _counts(option: str, text: str, example: str) -> tuple[int, ...]:
    counts = set()
    for word in text.split(","):
        parts = re.fullmatch(rf"\s*{_NUMBER}\s*([kKmM]?)\s*", word.replace("_", ""))
        count = Decimal(parts[1]) * _FACTORS[parts[2].lower()] if parts else None
        # In 10,000 the comma is no separator of thousands, and 000 shows that it was meant as one.
        if count is None or count % 1 or re.match(r"\s*0[0-9]", word):
            raise BadInput(
                f"{option} {text} is not a list of whole numbers",
                f"Write it as {example}, with no comma inside a number.",
            )
        counts.add(int(count))
    return tuple(sorted(counts))


def _exponent(text: str) -> float:
    if not (parts := re.fullmatch(rf"(uniform)|zipf(?:[:=]{_NUMBER})?", text.strip().lower())):
        raise BadInput(
            f"there is no popularity {text!r}", "Give uniform, zipf, or an exponent as in zipf:1.2."
        )
    return 0.0 if parts[1] else float(parts[2] or 1)


def _share(text: str) -> float:
    parts = re.fullmatch(rf"\s*{_NUMBER}\s*(%?)\s*", text)
    if not parts or (not parts[2] and float(parts[1])):
        raise BadInput(f"--new-flows {text} is not a percentage", "Write it with its sign, as 1% or 0.5%.")
    return float(Decimal(parts[1]) / 100)
