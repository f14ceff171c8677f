"""Sites hold the JIT's code for each tail call, and none of the user's, whatever stands around them."""

import json
import random
from pathlib import Path

import msgspec
import pytest

from tcprof import api
from tcprof.engine import resolve
from tcprof_bpf.objects.choice import ObjectChoice
from tcprof_bpf.objects.compose import from_object
from tcprof_bpf.runner import client as runner
from tcprof_core.documents.recording import OBJECT, SiteBounds
from tcprof_core.errors import CannotMeasure
from tcprof_core.saved import Hex
from tcprof_jit.image import traced
from tcprof_jit.image.listing import Image
from tcprof_jit.record import recorder
from tcprof_jit.x86.roles import Role
from testkit.samples import compiled

TAIL_CALL = bytes.fromhex("85 00 0000 0c000000")
MAPS = ("array", "per_cpu", "hash", "per_cpu_hash")
ON_A_MAP = ("COUNT", "COUNT_BYTES", "COUNT_LOCKED", "COUNT_TO_LIMIT", "COUNT_AND_RETURN", "STORE_FIELDS")
WORK = [
    *(f"{step}({name})" for step in ON_A_MAP for name in MAPS),
    *(f"COUNT_AND_EXIT({name})" for name in MAPS),
    *("COUNT_GLOBAL", "DIVIDE", "SHIFT", "SET_MARK", "HELPER", "BLIND_BRANCH", "LOOP", "EDIT_PACKET"),
    *("USE_STACK(1)", "USE_STACK(20)"),
]
#: Slot 0 is filled, and slot 1 is empty.
CALLS = [
    *("CALL(0)", "CALL(1)", "CALL_STATIC(0)", "CALL_STATIC(1)", "CALL_ANY", "CALL_CHECKED", "CALL_EITHER"),
    *(f"{call}({name})" for call in ("CALL_IF_FOUND", "CALL_LOOKED_UP") for name in MAPS),
    "CALL_ON_CPU",
]
#: With this CPU model, the first three have thunks for returns and for indirect jumps.
CPU = "EPYC-Milan"
KERNELS = [
    f"debian:{suite}{settings}"
    for settings in ("", "@mitigations=off")
    for suite in ("bookworm", "trixie", "trixie-backports")
]


def steps(rng):
    chosen = [rng.choice(CALLS if rng.random() < 0.4 else WORK) for _ in range(rng.randint(1, 5))]
    return " ".join(f"MAYBE({step})" if rng.random() < 0.2 else step for step in chosen)


def built(*programs):
    return compiled("around_calls", f"-DPROGRAMS={' '.join(programs)}")


def generated(seed, count):
    rng, programs = random.Random(seed), []
    for number in range(count):
        if rng.random() < 0.2:
            programs += [
                f"SUBPROGRAM(s{number}, {steps(rng)})",
                f"PROGRAM(p{number}, ENTER(s{number}) {steps(rng)})",
            ]
        else:
            programs.append(f"PROGRAM(p{number}, {steps(rng)})")
    counted = [f"PROGRAM(counted_{name}, COUNT({name}) CALL(0))" for name in MAPS]
    return built(*counted, *programs)


@pytest.fixture(scope="module")
def workload():
    return from_object(ObjectChoice([generated(seed=1, count=60)], "bare_direct", slots=["jumps:0=leaf"]))


@pytest.fixture(scope="module", params=KERNELS)
def recording(request, workload):
    kernel = resolve.runnable(request.param, resolve.Access(cpu=CPU))
    with kernel.start(runner.needs([workload])) as machine:
        return recorder.record(machine, request.param, [workload])


def edited(recording, bounds_of, *, keep_bytecode=True):
    """Copy a recording, with other bounds for each function."""
    replace = msgspec.structs.replace
    programs = [
        replace(
            program,
            functions=[replace(function, bounds=bounds_of(function)) for function in program.functions],
            xlated=program.xlated if keep_bytecode else Hex(),
        )
        for program in recording.shape(OBJECT).filled
    ]
    return replace(recording, shapes={OBJECT: replace(recording.shape(OBJECT), filled=programs)})


def sites_of(recording):
    image = Image(recording, OBJECT, lenient=True)
    return {
        name: [
            (listing.index, site.offset, site.end, site.kind, [line.role for line in site.lines])
            for listing in image.functions(name)
            for site in listing.sites
        ]
        for name in image.programs
    }


def counting(site):
    return [line.instruction.mnemonic for line in site.lines if line.role in (Role.COUNTER, Role.BOUNDS)]


@pytest.mark.guest
def test_each_tail_call_has_one_site_which_is_the_kernels(recording, workload):
    sites, image = sites_of(recording), Image(recording, OBJECT)
    assert {name: len(found) for name, found in sites.items()} == workload.sites
    for name, program in image.programs.items():
        bounds = [(n, *msgspec.structs.astuple(b)) for n, f in enumerate(program.functions) for b in f.bounds]
        assert [(*site[:3], True) for site in sites[name]] == bounds
    # Whatever surrounds a call, it checks and counts as a call on its own does.
    bare = [image.functions(name)[0].sites[0] for name in ("bare_direct", "bare_indirect")]
    for _, site in image.sites():
        assert counting(site) == counting(bare[not site.kind.direct])


@pytest.mark.guest
@pytest.mark.parametrize("keep_bytecode", [True, False], ids=["old recording", "pasted listing"])
def test_inference_finds_the_same_sites(recording, keep_bytecode):
    assert sites_of(edited(recording, lambda _: [], keep_bytecode=keep_bytecode)) == sites_of(recording)


@pytest.mark.guest
def test_loose_bounds_and_wrong_ones_give_the_same_sites(recording):
    def loose(function):
        return [SiteBounds(0, len(function.code), exact=False)] * len(function.bounds)

    def shifted(function):
        return [SiteBounds(bounds.start + 1, bounds.end + 1, exact=True) for bounds in function.bounds]

    assert sites_of(edited(recording, loose)) == sites_of(edited(recording, shifted)) == sites_of(recording)


@pytest.mark.guest
def test_sites_that_outnumber_the_bytecodes_calls_are_refused(recording):
    copy = edited(recording, lambda _: [])
    programs = {program.name: program for program in copy.shape(OBJECT).filled}
    several = next(name for name, sites in sites_of(recording).items() if len(sites) > 1)
    programs[several].xlated = programs["bare_direct"].xlated
    assert sites_of(copy)[several] == []
    with pytest.raises(CannotMeasure, match="does not understand"):
        Image(copy, OBJECT).functions(several)


@pytest.mark.parametrize("flags", [[], ["-g0"]], ids=["with BTF", "without BTF"])
def test_an_object_gets_exact_bounds(root, flags):
    workload = from_object(ObjectChoice([compiled("legacy", "-Wno-unused-parameter", *flags)]))
    programs = resolve.recording("host", [workload]).shape(OBJECT).filled
    exact = {program.name: [bounds.exact for bounds in program.functions[0].bounds] for program in programs}
    assert exact == {"first": [True], "middle": [True], "last": []}


@pytest.mark.guest
@pytest.mark.parametrize("counter", ["per_cpu", "hash"])
def test_counting_a_packet_is_not_billed_to_the_call_after_it(counter, tmp_path):
    counted = built(f"PROGRAM(first, COUNT({counter}) CALL(0))")
    (tmp_path / "hash").write_text(json.dumps([{"key": ["0x00"] * 4, "value": ["0x00"] * 64}]))
    choice = ObjectChoice([counted], "first", slots=["jumps:0=leaf"], maps=[f"hash={tmp_path / 'hash'}"])
    workloads = api.workloads(None, choice)
    (trace,) = api.trace(["debian:trixie"], workloads, access=resolve.Access(cpu=CPU))
    calls = api.trace_counts(trace).tail_calls
    assert (calls.instructions, calls.taken, calls.fell_through) == (11, 1, 0)
    assert api.explain(trace, None, budget_s=0.2).packets
    # One call more than the sites that were entered cannot be true.
    trace.runs[0].path.append("leaf")
    assert traced.site_starts(trace) is None


@pytest.fixture(scope="module")
def guest():
    """Boot a kernel whose returns are most like sites: it has thunks, and inlines per-CPU lookups."""
    with resolve.runnable("debian:trixie", resolve.Access(cpu=CPU)).start(runner.needs([])) as machine:
        yield machine


@pytest.mark.guest
def test_each_object_of_libxdp_audits_with_the_sites_of_its_bytecode(audit_in_guest):
    objects = sorted(Path("/usr/lib/x86_64-linux-gnu/bpf").glob("x[ds][pk]*.o"))
    if not objects:
        pytest.skip("the package libxdp1 is missing")
    for path in objects:
        audit = audit_in_guest(path)
        assert len(audit["sites"]) == path.read_bytes().count(TAIL_CALL), path
        # Only xdpdump can give its fentry programs their target.
        assert bool(audit["not_loaded"]) == (path.name == "xdpdump_bpf.o"), path
