"""A packet with its cold cache lines evicted, and with another machine's thunks. No test looks at a time."""

import random
import re

import pytest
from msgspec.structs import replace

from tcprof import api
from tcprof_analyze.calls import figures
from tcprof_analyze.present import caches
from tcprof_analyze.regressions import comparison
from tcprof_analyze.traces import cache_lines
from tcprof_bpf import build
from tcprof_core import topology
from tcprof_core.documents.mitigations import Mitigations
from tcprof_core.documents.trace_timing import MapLines
from tcprof_jit.hazards.editing import NoEdit
from tcprof_profile.replay import host
from tcprof_profile.replay.packet import remitigating
from tcprof_profile.replay.packet.addresses import moved
from tcprof_profile.replay.packet.replay import PacketReplay
from tcprof_profile.replay.sandbox.harness import LOGGED_REGISTERS
from testkit.paths import PROGRAMS

PLAIN, SAFE_RET = Mitigations("plain", "plain"), Mitigations("retpoline", "safe-ret")


@pytest.fixture(scope="module", params=["balancer-6.1", "balancer-6.12"])
def trace(request):
    return api.show(request.param)


def rows_of(trace):
    return {row.map: row for row in cache_lines.cold_lines(trace, trace.runs, trace.shares)[1]}


def resized(trace, name, **shape):
    return replace(trace, map_digests=trace.map_digests | {name: replace(trace.map_digests[name], **shape)})


def test_only_lines_that_depend_on_a_key_vary_and_only_those_of_large_maps_are_cold(trace):
    rows = rows_of(trace)
    assert (rows["counts"].varying, rows[cache_lines.NO_MAP].varying) == (0, 0)
    assert rows["services"].varying >= 2 and rows["services"].cold == 0
    assert 2 <= rows["flows"].varying == rows["flows"].cold < rows["flows"].lines
    # Of a thousand prefixes, the nodes near the root are shared by many packets.
    assert (rows["blocked"].varying, rows["blocked"].cold) == (9, 0)


def test_a_tables_size_decides_what_is_cold(trace):
    assert rows_of(resized(trace, "flows", max_entries=512))["flows"].cold == 0
    large = rows_of(resized(trace, "flows", max_entries=1 << 20))["flows"]
    assert large.bytes == 64 * large.varying * (1 << 20)
    assert rows_of(resized(trace, "services", entries=1000))["services"].cold >= 2
    assert rows_of(trace)["blocked"].bytes == 64 * sum(2**depth for depth in range(1, 10))


def test_a_trace_without_its_maps_sizes_takes_every_varying_line_as_cold(trace):
    rows = rows_of(replace(trace, map_digests={})).values()
    assert any(row.varying for row in rows)
    assert all(row.cold == row.varying and (row.bytes is None) == bool(row.varying) for row in rows)


def test_the_prelude_evicts_those_lines_and_the_packet_runs_as_before(trace):
    replay = api_replay(trace)
    [variant] = [one for one in replay.variants(replay.series(host.facts())) if one.evicts]
    verified = variant.runs[0].prove()
    prelude, rax = verified.memory.prelude, len(LOGGED_REGISTERS) - 3
    in_rax = {row[rax] for row in verified.rows if row[-1] in prelude}
    cold = [line.address for line in cache_lines.of_run(trace, trace.runs[0]) if line.is_cold]
    assert cold and set(map(moved, cold)) <= in_rax
    assert len(verified.rows) - len(prelude) == steps(replay.runs[0])


def api_replay(trace):
    return PacketReplay(trace, lambda runs, shares: cache_lines.cold_lines(trace, runs, shares))


def steps(native):
    verified = native.prove(twice=False)
    return len(verified.rows) - len(verified.memory.prelude)


@pytest.fixture(scope="module")
def measurement():
    return api.replay(["balancer-6.12"], budget_s=0.05)


@pytest.mark.parametrize(
    ("mib", "state", "advice"),
    [(0.5, "warm", "expect the warm end"), (8, "between", "a time between"), (64, "cold", "the cold end")],
)
def test_the_maps_and_the_caches_say_which_end_applies(measurement, mib, state, advice):
    [series] = measurement.series
    assert len(series.traced.cold_ns) >= 8 and series.traced.caches == topology.data_caches(series.cpu_id)
    row = MapLines(map="m", lines=3, varying=2, cold=2, bytes=int(mib * (1 << 20)))
    traced = replace(series.traced, cache_lines=[row], caches=[1 << 15, 1 << 20, 1 << 25], cold_ns=[700, 702])
    [result] = api.summarize(replace(measurement, series=[replace(series, traced=traced)]))
    assert (result.ns_cold.value, result.cache_state) == (701, state)
    assert " to 701 ns on debian:trixie. " in caches.ranges([result]) and advice in caches.ranges([result])


def test_data_caches_are_read_from_sysfs(tmp_path, monkeypatch):
    levels = [("Data", "48K"), ("Instruction", "32K"), ("Unified", "1024K"), ("Unified", "32768K")]
    for index, (kind, size) in enumerate(random.Random(1).sample(levels, 4)):
        (folder := tmp_path / f"devices/system/cpu/cpu3/cache/index{index}").mkdir(parents=True)
        (folder / "type").write_text(f"{kind}\n")
        (folder / "size").write_text(f"{size}\n")
    monkeypatch.setattr(topology, "SYSFS", tmp_path)
    assert (topology.data_caches(3), topology.data_caches(4)) == ([48 << 10, 1 << 20, 32 << 20], [])


def test_another_machines_thunks_take_the_place_of_the_traces(trace):
    native = PacketReplay(trace).runs[0]
    returns = {"debian:bookworm": 23, "debian:trixie": 10}[trace.name]
    added = {PLAIN: 0, SAFE_RET: 3}
    for wanted, per_return in added.items():
        assert (
            steps(remitigating.with_mitigations(native, SAFE_RET, wanted))
            == steps(native) + (per_return - 3) * returns
        )
    for more_than_a_thunk in (Mitigations("retpoline", "call-depth"), Mitigations("lfence", "plain")):
        with pytest.raises(NoEdit):
            remitigating.with_mitigations(native, SAFE_RET, more_than_a_thunk)


@pytest.mark.guest
@pytest.mark.parametrize("entry", ["first", "stamp"])
def test_added_thunks_run_as_many_instructions_as_a_kernel_that_has_them(entry):
    its = "@spec_rstack_overflow=off@indirect_target_selection=force@spectre_v2=eibrs@setcpuid=ibrs_enhanced"
    kernels = [f"debian:trixie-backports{settings}" for settings in ("@mitigations=off", "", its)]
    workloads = api.workloads(None, api.ObjectChoice(build.compile_bpf(PROGRAMS / "replayed.bpf.c"), entry))
    plain, *mitigated = api.trace(kernels, workloads, api.Access(cpu="EPYC-Milan"))
    assert [str(Mitigations.of(one.kernel)) for one in mitigated] == ["retpolines and Safe RET", "ITS thunks"]
    native = PacketReplay(plain).runs[0]
    for real in mitigated:
        edited = remitigating.with_mitigations(native, PLAIN, Mitigations.of(real.kernel))
        assert steps(native) < steps(edited) == steps(PacketReplay(real).runs[0])


def test_other_mitigations_get_a_warning_with_their_size(monkeypatch):
    facts = host.facts()
    monkeypatch.setattr(host, "facts", lambda: replace(facts, vulnerabilities={"spectre_v2": "Vulnerable"}))
    [result] = api.summarize(api.replay(["balancer-6.12"], budget_s=0.05))
    [warning] = [warning for warning in result.warnings if "was traced with" in warning]
    assert "Safe RET in place of plain returns" in warning
    assert re.search(
        rf"about {result.ns_own_mitigations.value:.0f} ± \d+ ns, and not {result.ns.value:.0f}\.", warning
    )


def test_figures_of_the_first_rounds_allow_for_the_sibling_and_for_later_rounds(measurement):
    """The sibling is busy in every other one of the first 16 rounds, and idle in the 16 after them."""
    [series], slowing = measurement.series, [1, 1.5] * 8 + [1] * 16
    [first, *_] = series.rounds
    rounds = [
        replace(
            first, control_ns=slow, batches=[replace(batch, ns=batch.ns * slow) for batch in first.batches]
        )
        for slow in slowing
    ]
    early = [100 * slow for slow in slowing[:16]]
    traced = replace(series.traced, cold_ns=early, own_mitigations_ns=early)
    [result] = api.summarize(replace(measurement, series=[replace(series, rounds=rounds, traced=traced)]))
    assert (result.ns_cold.low, result.ns_cold.value, result.ns_cold.high) == (100, 125, 150)
    assert result.ns_own_mitigations.value == pytest.approx(112.5, rel=0.01)


def test_an_investigation_gives_that_warning_once(monkeypatch, ask, tmp_path):
    facts = host.facts()
    monkeypatch.setattr(host, "facts", lambda: replace(facts, vulnerabilities={"spectre_v2": "Vulnerable"}))
    _, shown, _ = ask(
        "investigate", "balancer-6.1", "balancer-6.12", "--budget", "0.05", "-o", tmp_path, "--json"
    )
    warnings = [warning for warning in shown["warnings"] if "was traced with" in warning]
    assert ["With this machine's thunks" in warning for warning in warnings] == [True, True]


@pytest.mark.parametrize(("slowing", "warns"), [(1, False), (1.03, True), (0.97, True), (1.2, False)])
def test_a_small_gap_between_traces_may_be_the_place_of_their_data(measurement, slowing, warns):
    [series] = measurement.series

    def taking(factor):
        first = series.rounds[0]
        batches = [replace(batch, ns=batch.ns * factor) for batch in first.batches]
        return replace(series, kernel=f"at {factor:.2f}", rounds=[replace(first, batches=batches)] * 16)

    sides = taking(1), taking(slowing)
    results = api.summarize(replace(measurement, series=list(sides)))
    compared = comparison.compare(*([figures.quantity(side)] for side in sides), interleaved=True)
    for warnings in (results[1].warnings, compared.warnings):
        assert any("where each guest put its data" in warning for warning in warnings) == warns
