"""Each released name of `tcprof.api`, used as a script would use it."""

import ctypes
import ipaddress
import re
import typing
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tcprof import api
from testkit.paths import FORMATS

TRACES = ["balancer-6.1", "balancer-6.12"]


@pytest.fixture(autouse=True)
def nothing_is_printed(capfd):
    yield
    assert capfd.readouterr() == ("", "")


def test_errors(monkeypatch):
    with pytest.raises(api.BadInput) as bad:
        api.dump_jit("missing.json")
    assert "missing.json" in bad.value.message and bad.value.remedy and bad.value.exit_status == 2
    monkeypatch.setenv("TCPROF_SSH", "false")
    with pytest.raises(api.CannotMeasure) as cannot:
        api.dump_jit("ssh://127.0.0.1", access=api.Access(sudo=True))
    assert cannot.value.exit_status == 125
    assert isinstance(bad.value, api.TcprofError) and isinstance(cannot.value, api.TcprofError)
    error = api.TcprofError("what", "next", detail="log")
    assert (error.message, error.remedy, error.detail) == ("what", "next", "log") and "what" in str(error)


def test_an_estimate():
    estimate = api.Estimate(2, 1, 3)
    assert (estimate.margin, estimate.includes_zero, estimate.scaled(2)) == (1, False, api.Estimate(4, 2, 6))


def test_dump_jit():
    recording = api.dump_jit("v5.4")
    assert isinstance(recording, api.Recording) and recording.kernel.release.startswith("5.4")
    syntax = typing.get_type_hints(api.dump_document)["syntax"]
    document = api.dump_document(recording, only="direct", syntax=syntax("att"), full=True)
    assert {site["kind"] for site in document["sites"]} == {"retpoline-inline"}
    assert any("%r" in line["text"] for each in document["functions"] for line in each["lines"])


def test_diff_jit():
    diff = api.diff_jit("v5.9", "v5.10")
    assert not diff.identical and diff.shapes["direct"].b.path.instructions_per_call == 11
    direct = api.diff_document(diff)["shapes"]["direct"]
    assert [direct[side]["instructions_per_call"] for side in "ab"] == [8, 11]


def test_replay_save_and_load(tmp_path):
    measurement = api.replay(["v5.9", api.dump_jit("v5.10")], depths=[1, 33], budget_s=0.1)
    results = api.summarize(measurement)
    assert [(each.kernel, each.instructions_per_call) for each in results] == [("v5.9", 8), ("v5.10", 11)]
    assert isinstance(results[0].ns_per_call, api.Estimate)
    path = tmp_path / "replay.json"
    api.save(path, measurement)
    assert api.summarize(api.load(path, api.Measurement)) == results
    with pytest.raises(api.BadInput):
        api.save(path, measurement)
    api.save(path, api.dump_jit("v5.9"), overwrite=True)
    assert api.load(path, api.Recording).name == "v5.9"


def test_explain():
    experiment = api.explain("v5.9", "v5.10", shape="direct", depths=[1, 33], budget_s=0.1)
    assert isinstance(experiment, api.Experiment) and experiment.complete
    explanation = api.findings(experiment)
    judged = [*explanation.findings, *explanation.cleared, *explanation.untested]
    assert "store-forwarding" in {each.hazard for each in judged}


@pytest.mark.parametrize(
    ("cost", "control", "verdict"),
    [
        (10, 12, "slower"),
        (6, 12, "faster"),
        (8.01, 12, "no significant difference"),
        (10, 20, "no significant difference: the machine's own drift could account for it"),
    ],
)
def test_compare(timed, cost, control, verdict):
    [found] = api.compare(str(timed(8)), str(timed(cost, control))).comparisons
    assert (found.verdict, found.difference.value) == (verdict, pytest.approx(cost - 8))
    assert f"{found.verdict}" == str(found.verdict) == verdict


def test_check(timed):
    slower = api.check(str(timed(8)), str(timed(9)))
    assert slower.regression and slower.checks[0].verdict == str(slower.checks[0].verdict) == "regression"
    assert not api.check(str(timed(8)), str(timed(9)), "time", 0.2).regression
    [found] = api.check("v5.9", "v5.10", "instructions", workloads=api.workloads(["direct"])).checks
    assert (found.baseline, found.candidate, found.differs) == (8, 11, True)


def test_bisect():
    found = api.bisect(["v4.19", "v5.4", "v5.5", "v5.9"], "kind")
    assert (found.last_unchanged, found.first_changed) == ("v5.4", "v5.5")


def test_fold_and_the_graphs(tmp_path):
    (tmp_path / "a.folded").write_text("main;parse 3\nmain;emit 1\n")
    (tmp_path / "b.folded").write_text("main;parse 3\nmain;flush 5\n")
    a, b = api.fold(tmp_path / "a.folded"), api.fold(str(tmp_path / "b.folded"))
    assert {tuple(each.frames): each.weight for each in a.stacks} == {
        ("main", "parse"): 3,
        ("main", "emit"): 1,
    }
    one = "".join(ElementTree.fromstring(api.flame_graph(a, title="Before")).itertext())
    assert "Before" in one and "parse" in one
    both = "".join(ElementTree.fromstring(api.difference_graph(a, b, title="After")).itertext())
    assert "After" in both and "flush" in both


def test_profile(root):
    profile = api.profile("v5.9", sampling=api.Sampling(duration=0.3))
    assert isinstance(profile, api.Profile) and (profile.method, profile.shape) == ("replay", "direct")
    assert any("link" in frame for stack in profile.stacks for frame in stack.frames)


def test_investigate_and_its_report(tmp_path, monkeypatch):
    monkeypatch.setenv("TCPROF_PERF", "/nowhere")
    done = api.investigate(["v5.5", "v5.9"], tmp_path, budget_s=0.1)
    assert done.complete and done.files and all((tmp_path / name).is_file() for name in done.files)
    assert any("perf" in each for each in done.left_out)
    report = api.load_report(tmp_path)
    assert "v5.9" in report.finding and report.sections
    api.write_report(report, tmp_path / "summary.md", "md")
    text = (tmp_path / "summary.md").read_text()
    assert "v5.9" in text and "<html" not in text


def test_doctor(monkeypatch):
    monkeypatch.setenv("TCPROF_PERF", "/nowhere")
    checks = {each.name: each for each in api.doctor()}
    assert checks["platform"].ok and not checks["perf"].ok and checks["perf"].remedy


def test_run(root):
    measurement = api.run(["host"], api.workloads(["indirect"]), api.RunSettings("1,33", "time", 0.1))
    [result] = api.summarize(measurement)
    assert (result.kernel, result.shape) == ("host", "indirect")
    assert [each.depth for each in result.depths] == [1, 33]
    assert measurement.complete


def test_an_object(root, own_object):
    choice = api.ObjectChoice(own_object, "first")
    [workload] = api.workloads(None, choice)
    assert (workload.shape, workload.entry) == ("object", "first")
    audit = api.audit(choice, cost=False)
    assert {site.program: site.direct for site in audit.sites} == {"first": True, "middle": False}


@pytest.fixture
def loaded_id(root, own_object):
    """The id of the object's first program, which this process holds loaded and attaches nowhere."""
    libbpf = ctypes.CDLL("libbpf.so.1")
    libbpf.bpf_object__open.restype = libbpf.bpf_object__find_program_by_name.restype = ctypes.c_void_p
    opened = ctypes.c_void_p(libbpf.bpf_object__open(bytes(own_object)))
    assert opened and libbpf.bpf_object__load(opened) == 0
    program = ctypes.c_void_p(libbpf.bpf_object__find_program_by_name(opened, b"first"))
    info = Path(f"/proc/self/fdinfo/{libbpf.bpf_program__fd(program)}").read_text()
    yield int(re.search(r"prog_id:\s*(\d+)", info)[1])
    libbpf.bpf_object__close(opened)


def test_a_loaded_program(loaded_id):
    assert api.selector() is None
    chosen = api.selector(id=loaded_id)
    sites = api.dump_document(api.dump_loaded("host", chosen))["sites"]
    assert ("first", "direct-jmp") in [(site["program"], site["kind"]) for site in sites]
    assert api.audit(chosen, cost=False).programs == ["first", "middle", "last"]


def test_rulesets(root):
    result = api.rulesets(cases=[(3, 7)], packets=50, budget_s=0.1)
    assert isinstance(result, api.RulesetsResult) and result.complete
    [case] = result.cases
    assert (case.rulesets, case.rules, case.kind, case.packets.total) == (3, 7, "direct-jmp", 50)


def test_xdp(root):
    settings = api.XdpSettings(rulesets=2, protocol="udp", length=64, rounds=2, duration_s=0.01)
    result = api.xdp(settings=settings)
    assert isinstance(result, api.XdpResult) and result.complete
    rounds = {each.layout: len(each.rounds) for each in result.runs[0].series}
    assert [rounds[layout] for layout in ("chained", "merged", "empty")] == [2, 2, 2]


def test_egress(root):
    settings = api.EgressSettings(filters=["tc-lpm"], cidrs=[10], bandwidth=10**6, rounds=2, duration_s=0.01)
    result = api.egress(settings=settings)
    assert isinstance(result, api.EgressResult) and result.complete
    [series] = [each for each in result.runs[0].series if each.filter == "tc-lpm"]
    assert (series.cidrs, len(series.rounds)) == (10, 2) and series.blocked


def test_trace_and_its_counts():
    old, new = api.trace(TRACES)
    assert isinstance(old, api.Trace) and (old.instructions, new.instructions) == (1374, 1157)
    counts = api.trace_counts(new)
    assert (counts.instructions, counts.path) == (1157, ["ingress", "filter", "balance", "forward"])
    assert api.summarize(new) == [counts]
    profile = api.trace_profile(new)
    assert sum(stack.weight for stack in profile.stacks) == 1157
    assert "trie_lookup_elem" in api.flame_graph(profile)


def test_replay_of_traces():
    results = api.summarize(api.replay(api.trace(TRACES), budget_s=0.05))
    assert [result.kernel for result in results] == ["debian:bookworm", "debian:trixie"]
    assert all(isinstance(result.ns_per_packet, api.Estimate) for result in results)


def test_compare_and_check_of_traces():
    assert api.compare(*TRACES).instructions.change == -217
    assert api.check(*reversed(TRACES), "instructions").regression


def test_packet_findings():
    experiment = api.load(FORMATS / "tcprof-explanation-1-traces.json", api.Experiment)
    explanation = api.packet_findings(experiment)
    assert [packet.instructions for packet in explanation.packets] == [1374, 1157]
    assert isinstance(explanation.gap.costs.gap_ns, api.Estimate)
    assert "map blocked" in [part.name for part in explanation.parts]


def test_verify(broken):
    sound = api.verify("v5.10")
    assert isinstance(sound, api.Verification) and not sound.broken
    assert [fault.name for fault in api.verify(str(broken)).faults] == ["bounds"]
    with pytest.raises(api.BrokenKernel) as refusal:
        api.replay([str(broken)], budget_s=0.1)
    assert refusal.value.verification.broken and isinstance(refusal.value, api.TcprofError)


def test_validate(root):
    measurement, [agreement] = api.validate(api.workloads(["indirect"]), depths=[1, 33], budget_s=0.1)
    assert isinstance(measurement, api.Measurement) and agreement.shape == "indirect"


def test_impact():
    assert api.impact(4, 754e6, saving_ns=20).cores.value == pytest.approx(60.32)


def test_unfinished_work_is_an_interrupt():
    partial = api.Measurement(series=[], complete=False)
    assert isinstance(api.Unfinished(partial), KeyboardInterrupt)
    assert api.Unfinished(partial).result is partial


def test_the_readers(tmp_path):
    (tmp_path / "list").write_text("192.0.2.0/24\n")
    assert api.read_cidrs(tmp_path / "list") == [ipaddress.IPv4Network("192.0.2.0/24")]
    frame = bytes(12) + b"\x08\x00" + bytes(50)
    header = bytes.fromhex("a1b2c3d4 00020004") + bytes(8) + bytes.fromhex("0000ffff 00000001")
    (tmp_path / "capture").write_bytes(header + bytes(8) + len(frame).to_bytes(4) * 2 + frame)
    assert api.read_packets(tmp_path / "capture") == [frame]
