"""The filters of `egress`: what each needs, and the commands that put it in force."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tcprof_bpf import build
from tcprof_bpf.runner import requests
from tcprof_bpf.runner.requests import RunnerRequest
from tcprof_core.documents.egress import HASH_FILTERS
from tcprof_core.errors import BadInput
from tcprof_profile.rig.denylist import Denylist

#: By default a hash map has room for this many times its entries.
ROOM = 2
#: The kernel's own limit on a hash map's buckets is 2^27.
LARGEST_MAP = 1 << 26
#: Far more than any filter but iptables takes to load, even under emulation.
LOAD_TIMEOUT_S = 600
NETFILTER_SCRIPT = Path(__file__).with_name("netfilter.sh")

TOOLS = {"iptables": ["iptables-restore"], "ipset": ["ipset", "iptables-restore"]}
_IPTABLES = ["nf_tables", "nft_compat", "nft_counter", "ip_tables", "iptable_filter"]
_TC = ["sch_ingress", "cls_bpf"]
MODULES = {
    "iptables": _IPTABLES,
    "ipset": [*_IPTABLES, "xt_set", "ip_set_hash_net"],
    "tc-lpm": _TC,
    "tc-hash": _TC,
}

_ATTACH = {"tc-lpm": requests.AttachTc, "tc-hash": requests.AttachTc, "cgroup": requests.AttachCgroup}
_HANDLE, _PROGRAM = "filter", "denylist"


@dataclass(frozen=True)
class FilterCase:
    """One filter with one list."""

    filter: str
    denylist: Denylist
    #: The entries that each hash map has room for, if the user chose that.
    map_size: int | None = None

    def __post_init__(self) -> None:
        length, count = max(self.denylist.counts.items(), key=lambda item: item[1])
        if self.map_size is not None and not count <= self.map_size <= LARGEST_MAP:
            raise BadInput(
                f"a map of {self.map_size:,} entries will not do for {count:,} CIDRs of length /{length}",
                f"Give --map-size from {count} to {LARGEST_MAP}, or fewer --cidrs.",
            )

    @property
    def list_file(self) -> str:
        return f"{len(self.denylist)}.cidrs"

    @property
    def map_sizes(self) -> dict[int, int]:
        """The capacity of the hash map for each prefix length. It is empty for a filter without hash maps."""
        counts = self.denylist.counts if self.filter in HASH_FILTERS else {}
        return {length: self.map_size or ROOM * count for length, count in counts.items()}

    @property
    def map_fill(self) -> float | None:
        fills = [self.denylist.counts[length] / size for length, size in self.map_sizes.items()]
        return max(fills, default=None)

    @cached_property
    def object(self) -> Path:
        flags = ["-DCGROUP"] if self.filter == "cgroup" else []
        if self.map_sizes:
            maps = " ".join(f"X({length}, {size})" for length, size in self.map_sizes.items())
            flags.append(f"-DLENGTHS(X)={maps}")
        return build.compile_bpf(build.PROGRAMS / "egress.bpf.c", flags)

    @property
    def files(self) -> dict[str, Path | bytes]:
        """The files that the machine needs in its work folder."""
        own: dict[str, Path | bytes] = {self.object.name: self.object} if self.filter in _ATTACH else {}
        return own | ({} if self.filter == "none" else {self.list_file: self.denylist.text})

    def load(self, limit_s: float) -> list[RunnerRequest]:
        """Return the requests that put the filter in force. `limit_s` bounds iptables' load of the list."""
        restore = "iptables-restore", "--wait", "--noflush"
        if self.filter == "iptables":
            return [requests.RunInside(round(limit_s * 1000), [*restore, f"{self.list_file}.iptables"])]
        if self.filter == "ipset":
            return [
                requests.RunInside(
                    LOAD_TIMEOUT_S * 1000, ["ipset", "restore", "-file", f"{self.list_file}.ipset"]
                ),
                requests.RunInside(LOAD_TIMEOUT_S * 1000, [*restore, "ipset.iptables"]),
            ]
        if self.filter == "none":
            return []
        return [
            requests.LoadObject(_HANDLE, self.object.name),
            requests.DenyCidrs(_HANDLE, self.list_file),
            _ATTACH[self.filter](_HANDLE, _PROGRAM),
        ]

    def unload(self) -> list[RunnerRequest]:
        """Return the requests that take the filter out. A cgroup and its program go with their runner."""
        if self.filter in TOOLS:
            argv = ["sh", NETFILTER_SCRIPT.name, "empty", self.filter]
            return [requests.RunInside(LOAD_TIMEOUT_S * 1000, argv)]
        return [requests.DetachTc()] if _ATTACH.get(self.filter) is requests.AttachTc else []
