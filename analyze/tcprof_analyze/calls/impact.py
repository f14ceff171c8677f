"""From nanoseconds a call to CPU cores."""

import math
import re

import msgspec

from tcprof_core.errors import BadInput
from tcprof_core.estimates import Estimate

_NS = {"": 1.0, "ps": 1e-3, "ns": 1.0, "us": 1e3, "\N{GREEK SMALL LETTER MU}s": 1e3, "ms": 1e6}
_PER_S = {
    prefix + unit: factor
    for prefix, factor in {"": 1.0, "k": 1e3, "m": 1e6, "g": 1e9}.items()
    for unit in ("", "pps", "/s", "p/s")
}
_NUMBER = re.compile(r"\s*([+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[+-]?[0-9]+)?)\s*(\S*)\s*")
_GROUPED = re.compile(r"\s*[1-9][0-9]{0,2}(,[0-9]{3}){2,}(?![0-9,])")
_LARGEST = 1e15


class Impact(msgspec.Struct, frozen=True, kw_only=True):
    saving_ns: Estimate
    calls_per_packet: float
    packets_per_s: float
    #: Cores that are freed. Negative if they are needed.
    cores: Estimate
    #: The comparison that the saving comes from. Empty if it was given as a number.
    source: str = ""
    warnings: list[str] = []


def impact(saving_ns: Estimate, calls_per_packet: float, packets_per_s: float) -> Impact:
    """Turn a saving per call into cores, each of which gives a second of CPU time a second."""
    for option, value in ("--calls", calls_per_packet), ("--rate", packets_per_s):
        if not 0 < value < _LARGEST:
            raise BadInput(f"{option} cannot be {value:g}", "Give a number above zero.")
    return Impact(
        saving_ns=saving_ns,
        calls_per_packet=calls_per_packet,
        packets_per_s=packets_per_s,
        cores=saving_ns.scaled(calls_per_packet * packets_per_s / 1e9),
    )


def parse_ns(text: str) -> float:
    return _parse(text, _NS, "a time", "20, 20ns or 0.02us")


def parse_rate(text: str) -> float:
    return _parse(text, _PER_S, "a packet rate", "754Mpps, 754M or 754e6")


def _parse(text: str, units: dict[str, float], what: str, examples: str) -> float:
    # One comma could be a decimal one. Two or more can only group thousands.
    plain = text.replace(",", "") if _GROUPED.match(text) else text
    match = _NUMBER.fullmatch(plain.casefold().replace("_", ""))
    value = float(match[1]) * units[match[2]] if match and match[2] in units else math.inf
    if abs(value) >= _LARGEST:
        raise BadInput(f"{text!r} is not {what}", f"Write it as {examples}.")
    return value
