"""Dumps and diffs as plain data, for `--json` and the report."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any

import msgspec

from tcprof_core.documents.facts import cpu_name
from tcprof_core.documents.recording import OWN_PROGRAMS, Recording
from tcprof_jit.diff import calls
from tcprof_jit.diff.align import Row
from tcprof_jit.diff.changes import Diff, ShapeDiff
from tcprof_jit.diff.side import DiffSide, side_of
from tcprof_jit.image.patching import patch_points
from tcprof_jit.x86.decode import Line
from tcprof_jit.x86.text import Syntax, text

Json = dict[str, Any]
#: Makes a document's lists of instructions. With `iter`, `saved.json_pieces` never holds a whole one.
Long = Callable[[Iterable[Any]], Iterable[Any]]


def origin(recording: Recording) -> str:
    """Say where a recording came from, as in "5.9.1, recorded under QEMU (tcg, Haswell-noTSX)"."""
    facts = recording.kernel
    if recording.source == "imported":
        how = "reconstructed from a listing without bytes" if recording.reconstructed else "imported"
        return f"release unknown, {how}"
    guest = f" under QEMU ({facts.accelerator}, {facts.guest_cpu})" if facts.accelerator else ""
    if facts.accelerator == "kvm" and facts.cpu_identity:
        guest += f" on {cpu_name(facts, short=True)}"
        if facts.replaced_vendor:
            guest += (
                f", where that model kept the host's vendor, {facts.cpu_identity.vendor}, in place of "
                f"{facts.replaced_vendor}: its mitigations may differ from those under --accel tcg"
            )
    return f"{facts.release}, {recording.source}{guest}"


def mitigations(recording: Recording) -> list[str]:
    """List the state of each mitigation that can change the JIT's output. The code has the last word."""
    facts = recording.kernel
    states = [f"spectre_v2: {facts.vulnerabilities.get('spectre_v2', 'unknown')}"]
    for name in ("retbleed", "spec_rstack_overflow", "indirect_target_selection"):
        if facts.vulnerabilities.get(name, "Not affected") != "Not affected":
            states.append(f"{name}: {facts.vulnerabilities[name]}")
    if facts.sysctls.get("net.core.bpf_jit_harden", "0") != "0":
        states.append(f"bpf_jit_harden={facts.sysctls['net.core.bpf_jit_harden']}")
    return states


def _kernel(recording: Recording) -> Json:
    facts = msgspec.structs.asdict(recording.kernel)
    source = {"source": recording.source, "reconstructed": bool(recording.reconstructed)}
    return {"name": recording.name, **source, **facts, "provenance": recording.provenance}


def _line(line: Line | None, syntax: Syntax) -> Json | None:
    if line is None:
        return None
    return {"offset": line.offset, "text": text(line, syntax), "role": line.role, "bytes": line.code.hex()}


def _site(call: calls.LocatedSite) -> Json:
    listing, site = call.listing, call.site
    return {
        "program": listing.program,
        "offset": listing.image_offset + site.offset,
        "kind": site.kind,
        "function": listing.index,
        "function_offset": site.offset,
        "size": site.end - site.offset,
        "source": call.origin.source,
        "target": call.target,
    }


def _side(side: DiffSide, syntax: Syntax, long: Long) -> Json:
    path = side.path
    document: Json = {
        "kind": path and path.kind,
        "instructions_per_call": path and path.instructions_per_call,
        "bytes_per_call": path and path.bytes_per_call,
        "taken_branches_per_call": path and path.taken_branches_per_call,
        "rejected": side.rejected,
        "not_loaded": side.not_loaded,
        "not_understood": side.not_understood,
    }
    if path and side.image:
        call = side.call
        document |= {
            "site": call and _site(call),
            "only_path": path.exact,
            "verdict": side.aspects,
            "path": long(_line(step.line, syntax) for step in path.steps),
            "patch_points": [
                {"offset": p.offset, "empty": _line(p.empty, syntax), "filled": _line(p.filled, syntax)}
                for p in patch_points(side.image, path)
            ],
            "notes": side.caveats,
        }
    return document


def _row(row: Row, syntax: Syntax) -> Json:
    return {"status": row.status, "a": _line(row.a, syntax), "b": _line(row.b, syntax)}


def _shape_diff(shape: ShapeDiff, syntax: Syntax, full: bool, long: Long) -> Json:
    document = {
        "identical": shape.identical,
        "a": _side(shape.a, syntax, long),
        "b": _side(shape.b, syntax, long),
        "same_bytecode": shape.same_bytecode,
        "cosmetic": shape.cosmetic,
        "rows": long(_row(row, syntax) for row in shape.path_rows),
        "notes": shape.notes,
    }
    if shape.name in OWN_PROGRAMS:
        document["site_groups"] = [
            dataclasses.asdict(group.change)
            | {"sites": [{"number": number, **_site(call)} for number, call in group.calls.items()]}
            for group in shape.site_groups
        ]
    if full:
        document["functions"] = [
            {"a": f.a and f.a.name, "b": f.b and f.b.name, "rows": long(_row(row, syntax) for row in f.rows)}
            for f in shape.functions
        ]
    return document


def diff_document(
    diff: Diff,
    *,
    only: str | None = None,
    syntax: Syntax = Syntax.INTEL,
    full: bool = False,
    long: Long = list,
) -> Json:
    shapes = {
        name: _shape_diff(shape, syntax, full, long)
        for name, shape in diff.shapes.items()
        if only in (None, name)
    }
    return {
        "identical": diff.shapes[only].identical if only in diff.shapes else diff.identical,
        "a": _kernel(diff.a),
        "b": _kernel(diff.b),
        "shapes": shapes,
        "notes": diff.notes,
    }


def dump_document(
    recording: Recording,
    *,
    only: str | None = None,
    syntax: Syntax = Syntax.INTEL,
    full: bool = False,
    long: Long = list,
) -> Json:
    names = [only] if only else [*recording.shapes, *recording.rejected]
    sides = {name: side_of(recording, name) for name in names}
    images = {name: side.image for name, side in sides.items() if side.image}
    document = {
        "kernel": _kernel(recording),
        "sites": [
            _site(call) | {"shape": name} for name, image in images.items() for call in calls.of_image(image)
        ],
        "not_loaded": [program for side in sides.values() for program in side.not_loaded],
        "shapes": {name: _side(side, syntax, long) for name, side in sides.items()},
        "slots": {name: image.shape.slots for name, image in images.items()},
    }
    if full:
        document["functions"] = [
            {
                "shape": name,
                "name": listing.name,
                "lines": long(_line(line, syntax) for line in listing.lines),
            }
            for name, image in images.items()
            for listing in image.listings()
        ]
    return document
