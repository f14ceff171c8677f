"""A sample datapath with a loader of its own, for snapshots to be taken of."""

from tcprof_bpf import build
from testkit.paths import PROGRAMS
from testkit.samples import compiled

FOLDER = PROGRAMS / "router_loader"


def files():
    """List the files that the loader needs in a machine's work folder."""
    return {
        "loader": build.compile_with_libbpf(FOLDER, (), "loader"),
        "network.sh": FOLDER / "network.sh",
        "router.o": compiled("router"),
    }
