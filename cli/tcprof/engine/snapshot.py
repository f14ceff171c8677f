"""`snapshot`: a folder that holds a running datapath, for other commands to take with `--setup`."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from tcprof.engine import resolve
from tcprof.engine.resolve import DEFAULT_ACCESS, Access
from tcprof_analyze.traces import decoding
from tcprof_bpf.bytecode.btf import Btf
from tcprof_bpf.objects.debug_data import layouts
from tcprof_bpf.objects.loaded import Selector
from tcprof_bpf.snapshot import folder, taking
from tcprof_core.documents.snapshot import TakenSnapshot


def snapshot(
    output: Path | str,
    objects: Sequence[Path | str],
    *,
    selector: Selector | None = None,
    device: str | None = None,
    kernel: str = "host",
    capture_s: float | None = None,
    pcap: Path | None = None,
    overwrite: bool = False,
    access: Access = DEFAULT_ACCESS,
) -> TakenSnapshot:
    """Write the folder `output` for the program that `selector` or `device` names. It is whole or absent."""
    request = taking.SnapshotRequest([*map(Path, objects)], selector, device, capture_s, pcap)
    needs = taking.needs(request)
    with (
        folder.building(Path(output), overwrite=overwrite) as draft,
        resolve.runnable(kernel, access).start(needs) as machine,
    ):
        return taking.take(machine, kernel, request, draft, _speller)


def _speller(btf: Btf, type_id: int) -> Callable[[bytes], Any]:
    layout = layouts.of_btf(btf, type_id)
    return lambda data: decoding.decode(layout, list(data))
