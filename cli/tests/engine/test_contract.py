"""Every command and the API, over both kinds of subject: a chain and a traced packet."""

import json
import shutil
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from tcprof import api, main
from tcprof_bpf import build
from tcprof_core import saved
from tcprof_core.documents.verification import IN_KERNEL, Observation
from tcprof_jit.record import cache, recorder
from tcprof_profile import timed_code
from testkit.paths import FORMATS, JIT_SAMPLES

BROKEN_RECORDING = JIT_SAMPLES / "patched/c-no-restore.json"
SHORT = ("--budget", "0.2")
BALANCER = build.PROGRAMS / "balancer"


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Run a command in this process and in an empty folder. Give its status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)

    def invoke(*words):
        status = main.execute(list(map(str, words)))
        output, error = capsys.readouterr()
        return status, output, " ".join(error.split())

    return invoke


@pytest.fixture
def as_json(command):
    def invoke(*words, status=0):
        ended, output, error = command(*words, "--json")
        assert ended == status, error
        return json.loads(output)

    return invoke


@pytest.fixture(params=["call", "packet"])
def kind(request, tmp_path_factory):
    """Two sound subjects, of which `costly` runs more instructions than `cheap`, and a broken one."""
    if request.param == "call":
        return SimpleNamespace(unit="call", cheap="v5.9", costly="v5.10", broken=BROKEN_RECORDING)
    fault = Observation(name="registers", ok=False, how=IN_KERNEL, found="a route changes r6")
    broken = tmp_path_factory.mktemp("broken") / "trace.json"
    saved.save(broken, replace(api.show("balancer-6.12"), verification=[fault]))
    return SimpleNamespace(unit="packet", cheap="balancer-6.12", costly="balancer-6.1", broken=broken)


def plain(value):
    return json.loads(b"".join(saved.json_pieces(value)))


def test_a_saved_replay_has_one_figure_everywhere(kind, command, as_json):
    results = as_json("replay", kind.cheap, kind.costly, *SHORT, "-o", "both.json")["results"]
    figures = [result[f"ns_per_{kind.unit}"] for result in results]
    assert as_json("show", "both.json")["results"] == as_json("run", "both.json")["results"] == results
    assert plain(api.summarize(api.show("both.json"))) == results
    [compared] = as_json("compare", "both.json")["comparisons"]
    assert [compared["a"], compared["b"]] == [pytest.approx(figure) for figure in figures]
    assert plain(api.compare("both.json").comparisons) == [compared]
    assert f"per {kind.unit}" in " ".join(command("show", "both.json")[1].split())


def test_a_saved_explanation_is_shown_as_it_was_measured(kind, as_json):
    explained = as_json("explain", kind.cheap, kind.costly, *SHORT, "-o", "why.json")
    assert as_json("show", "why.json") == as_json("explain", "why.json") == explained


def test_the_gates_agree_on_instructions(kind, as_json):
    by_count = "--measure", "instructions"
    checked = as_json("check", "--baseline", kind.cheap, kind.costly, *by_count, status=1)
    assert checked == plain(api.check(kind.cheap, kind.costly, "instructions"))
    bisected = as_json("bisect", kind.cheap, kind.costly, *by_count)
    assert bisected == plain(api.bisect([kind.cheap, kind.costly], "instructions"))
    assert bisected["steps"][0]["checks"][0] == checked["checks"][0]
    assert not as_json("check", "--baseline", kind.costly, kind.cheap, *by_count)["regression"]


def test_a_subject_is_as_fast_as_itself(kind, as_json):
    checked = as_json("check", "--baseline", kind.costly, kind.costly, *SHORT, "--max-regression", "900%")
    assert [(check["how"], check["interleaved"]) for check in checked["checks"]] == [("by replay", True)]


def test_verify_takes_either_kind(kind, as_json):
    verification = as_json("verify", kind.broken, status=1)
    assert verification == plain(api.verify(str(kind.broken)))
    assert [check["name"] for check in verification["checks"] if check["ok"] is False] == ["registers"]


@pytest.mark.system
def test_an_investigation_is_shown_and_reported_alike(kind, as_json, command):
    finding = as_json("investigate", kind.cheap, kind.costly, *SHORT, "-o", "out")["finding"]
    assert (
        as_json("show", "out")["finding"] == as_json("show", "out/investigation.json")["finding"] == finding
    )
    assert as_json("report", "out")["finding"] == finding
    assert as_json("show", "out/profile-1.json")
    assert command("report", "out", "--format", "markdown") == command("report", "out", "--format", "md")


@pytest.mark.parametrize(
    "words",
    [
        ["replay"],
        ["explain"],
        ["compare"],
        ["compare", "--format", "md"],
        ["check", "--baseline"],
        ["check", "--measure", "instructions", "--baseline"],
        ["flame", "--replay"],
        ["investigate"],
    ],
    ids=" ".join,
)
def test_a_broken_subject_gets_no_figure(kind, command, words):
    order = [kind.broken, kind.cheap] if words[0] == "flame" else [kind.cheap, kind.broken]
    status, output, error = command(*words, *order)
    assert status == 1 and "registers" in output + error
    assert not {"±", "ns", "faster", "instructions"} & set(output.split())


def test_the_api_refuses_a_broken_subject(kind):
    broken = str(kind.broken)
    for call in (
        lambda: api.replay([broken]),
        lambda: api.explain(kind.cheap, broken),
        lambda: api.profile(broken),
    ):
        with pytest.raises(api.BrokenKernel):
            call()
    assert api.compare(kind.cheap, broken).broken and api.check(kind.cheap, broken).broken
    assert api.bisect([kind.cheap, broken], "instructions").broken[0].faults[0].name == "registers"


def test_saved_figures_of_a_broken_kernel_are_not_shown(kind, command):
    if kind.unit == "call":
        measurement = api.show(FORMATS / "tcprof-measurement-1.json")
        code = replace(api.show(kind.broken), name=measurement.series[0].kernel)
        timed_code.keep_recording(measurement, code)
        api.save("times.json", measurement)
        attempts = [["show", "times.json"], ["run", "times.json"]]
    else:
        attempts = [[name, kind.broken] for name in ("show", "trace", "flame")]
    assert [command(*words)[:2] for words in attempts] == [(1, "")] * len(attempts)


def test_a_report_gives_a_broken_kernels_fault_and_none_of_its_figures(kind, as_json, tmp_path):
    (tmp_path / "saved").mkdir()
    shutil.copy(kind.broken, tmp_path / "saved/broken.json")
    shown = as_json("report", tmp_path / "saved")
    assert "is broken, so no figure of it counts: registers" in shown["finding"] and not shown["also"]
    assert "instructions in" not in (tmp_path / "saved/report.html").read_text()


@pytest.mark.system
def test_a_dry_run_prints_the_guest_that_would_trace_like_the_baseline(command):
    built = build.compile_bpf(BALANCER / "balancer.bpf.c")
    words = "debian:trixie", "--object", built, "--setup", BALANCER / "balancer.toml", "--dry-run"
    status, output, _ = command("check", "--baseline", "balancer-6.1", *words)
    assert status == 0 and "# balancer-6.1 is no guest" in output
    assert "-cpu EPYC-Milan" in output and "-icount" in output
    assert "-icount" in command("replay", *words)[1] and "-icount" not in command("dump-jit", *words)[1]


@pytest.fixture
def every_kernel_is_broken(monkeypatch):
    """Kernels start for real, but what is read from them is the code of a JIT that loses registers."""
    monkeypatch.setattr(cache, "path", lambda *_: None)
    monkeypatch.setattr(recorder, "record", lambda *_: saved.load(BROKEN_RECORDING, api.Recording))


@pytest.mark.parametrize("name", ["run", "flame", "rulesets", "xdp", "egress", "replay"])
def test_a_broken_running_kernel_gets_no_figure(root, every_kernel_is_broken, command, name):
    status, output, error = command(name, "--validate" if name == "replay" else "host")
    assert (status, output) == (1, "") and "is broken: it fails registers" in error


@pytest.mark.guest
def test_a_kernel_is_checked_in_the_boot_that_would_trace_it(every_kernel_is_broken, command):
    built = build.compile_bpf(BALANCER / "balancer.bpf.c")
    setup = "--object", built, "--setup", BALANCER / "balancer.toml"
    status, output, error = command("replay", "debian:bookworm", *setup)
    assert (status, output, error.count("booting")) == (1, "", 1) and "it fails registers" in error


def test_a_trace_from_before_the_checks_is_not_called_sound(as_json):
    checks = as_json("verify", FORMATS / "tcprof-trace-1.json", status=125)["checks"]
    assert {(check["ok"], check["found"]) for check in checks} == {(None, "the trace holds no checks")}


@pytest.mark.parametrize("option", [["--shape", "indirect"], ["--depths", "1,2"], ["--cpu-id", "0"]])
def test_an_option_that_traces_have_no_use_for_is_named(command, option):
    traces = "balancer-6.1", "balancer-6.12"
    for words in ["compare", *traces], ["check", "--measure", "instructions", "--baseline", *traces]:
        status, output, error = command(*words, *option)
        assert (status, output) == command(*words)[:2] and f"warning: {option[0]} is ignored" in error


def test_an_option_that_is_given_twice_is_named(command):
    status, output, error = command("diff-jit", "v5.9", "v5.10", "--shape", "framed", "--shape=indirect")
    assert (status, output) == command("diff-jit", "v5.9", "v5.10", "--shape", "indirect")[:2]
    assert error == "warning: --shape was given 2 times, and only the last counts."
    assert command("replay", "v5.9", "--shape", "direct", "--shape", "framed", "--dry-run")[2] == ""


@pytest.mark.parametrize("sample", sorted(FORMATS.glob("*.json")), ids=lambda path: path.stem)
def test_show_takes_every_saved_format(command, sample):
    status, output, error = command("show", sample)
    assert status == 0 and output.strip(), error
    assert sample.stem.startswith(f"{api.show(sample).FORMAT}-")


def test_show_says_why_a_file_is_no_result(command, tmp_path):
    (tmp_path / "notes.txt").write_text("hello")
    assert "No such file" in command("show", "missing.json")[2]
    assert "not" in command("show", "notes.txt")[2]
    assert "holds nothing for --plot" in command("show", "v5.9", "--plot", "a.svg")[2]
