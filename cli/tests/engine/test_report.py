"""investigate and report. What the timings come to is for benchmarks/, not for these."""

import json
import re
import shutil
import signal
import subprocess
import sys
import time

import pytest
from selenium.webdriver import Keys
from selenium.webdriver.common.by import By

from tcprof import api
from tcprof.engine import report
from tcprof_bpf import build
from tcprof_core import saved, tools
from tcprof_core.documents.experiment import Experiment
from tcprof_core.documents.measurement import Measurement
from tcprof_core.documents.profiles import Profile
from tcprof_jit.image import shipped
from tcprof_profile.replay.timers import Timer
from testkit.paths import FORMATS, PROGRAMS

QUICK = ("--budget", "0.3")
HOSTILE = "<script>alert(1)</script>"


@pytest.fixture(scope="module")
def investigation(tcprof, tmp_path_factory):
    parent = tmp_path_factory.mktemp("investigation")
    document = tcprof("investigate", "v5.9", "v5.10", *QUICK, "--json", cwd=parent).json
    assert (document["files"], document["left_out"]) == (["tcprof-v5.9-v5.10/report.html"], [])
    return parent / "tcprof-v5.9-v5.10"


def sections(page):
    return re.findall(r"<h2>(.*?)</h2>", page)


def test_the_report_has_every_part_in_order(investigation):
    page = (investigation / "report.html").read_text()
    assert sections(page) == [
        "Cost against depth",
        "Cost of one call",
        "JIT code",
        "Experiments",
        "Flame graphs",
        "Method and machine",
    ]
    assert page.count('<svg xmlns="http://www.w3.org/2000/svg" class="tcprof-flame"') == 3
    assert 'pop rax <span class="suspect">store-forwarding?</span>' in page
    assert not re.search(r"""(src|href)=["'](?!#|data:)|url\((?!#)|@import""", page)


def test_each_chain_is_timed_once(investigation):
    replayed = saved.load(investigation / "replay.json", Measurement)
    trials = saved.load(investigation / "explanation-1.json", Experiment).trials
    assert [series.rounds for series in replayed.series] == [trials["a"].rounds, trials["b"].rounds]


def test_each_packet_is_timed_once_even_if_it_is_in_two_experiments(tmp_path):
    manifest = api.investigate(["balancer-6.1", "balancer-6.12", "balancer-6.1"], tmp_path, budget_s=0.05)
    assert manifest.left_out == []
    first, second = (saved.load(tmp_path / f"explanation-{n}.json", Experiment).trials for n in (1, 2))
    assert first["b"].rounds == second["a"].rounds and first["a"].rounds != second["b"].rounds
    replayed = saved.load(tmp_path / "replay.json", Measurement)
    for series, trial in zip(replayed.series, (first["a"], first["b"], second["b"]), strict=True):
        times = [time for taken in series.rounds for time in taken.times().values()]
        assert times == pytest.approx([taken.slope() for taken in trial.rounds], abs=0.002)


def test_report_rebuilds_the_same_page(tcprof, investigation, tmp_path):
    assert tcprof("report", investigation, "-o", tmp_path / "again.html").status == 0
    assert (tmp_path / "again.html").read_text() == (investigation / "report.html").read_text()
    assert tcprof("report", investigation, "-o", tmp_path / "again.html").status == 2


def test_the_finding_of_a_saved_experiment_is_two_sentences(tcprof, tmp_path):
    shutil.copy(FORMATS / "tcprof-explanation-1.json", tmp_path)
    finding = tcprof("report", tmp_path, "--json").json["finding"]
    size, cause = finding.split(". ")
    assert "with v5.10's code" in size
    assert cause.startswith("The cause is store-forwarding (`mov [rbp-4], eax; pop rax`)")


def test_a_summary_for_a_mail(tcprof, investigation):
    summary = tcprof("report", investigation, "--format", "md").stdout
    assert summary == (investigation / "report.md").read_text()
    assert "\n+ pop rax " in summary
    assert "\n```\ntcprof investigate " in summary
    assert "<svg" not in summary


def test_results_are_not_replaced_unasked(tcprof, investigation):
    outcome = tcprof("investigate", "v5.4", "v5.5", "-o", investigation)
    assert (outcome.status, "--force" in outcome.stderr) == (2, True)


def test_what_cannot_run_is_named_and_the_rest_is_delivered(tcprof, investigation, tmp_path):
    folder = shutil.copytree(investigation, tmp_path / "old")
    (folder / "notes.txt").write_text("mine")
    arguments = "v5.9", "v5.10", "--shape", "subprog", "-o", folder, "--force", *QUICK, "--json"
    document = tcprof("investigate", *arguments, env={"TCPROF_PERF": "/nowhere"}).json
    assert [line.partition(":")[0] for line in document["left_out"]] == [
        "the replay of v5.9",
        "the flame graphs",
        "the experiments on v5.9 and v5.10, which take a replay of both.",
        "the flame graph of v5.9, which can be neither replayed nor run.",
    ]
    assert document["finding"].startswith("v5.9 cannot load the subprog shape.")
    page = (folder / "report.html").read_text()
    assert sections(page) == ["Cost against depth", "Cost of one call", "JIT code", "Method and machine"]
    assert "apt install linux-perf" in page
    assert "tcprof investigate v5.9 v5.10 --shape subprog<" in page
    assert (folder / "notes.txt").read_text() == "mine"


def test_an_object_on_the_host(tcprof, root, tmp_path):
    program = build.compile_bpf(PROGRAMS / "firewall.bpf.c")
    asked = "investigate", "host", "host", "--object", str(program), "--expect", "XDP_PASS"
    document = tcprof(*asked, "-o", tmp_path, *QUICK, "--json").json
    assert document["left_out"] == []
    page = (tmp_path / "report.html").read_text()
    assert "In the kernel: host" in page
    assert f"tcprof {' '.join(asked)}<" in page

    # With no experiment, the headline is a packet's time: a step in depth holds the programs' work too.
    (tmp_path / "explanation-1.json").unlink()
    replayed, inside = tcprof("report", tmp_path, "--json").json["also"]
    assert "ns a packet by replay of host (object)" in replayed
    assert inside.endswith("ns a packet inside host (object).")


def test_the_method_claims_no_experiment_that_was_not_run(tmp_path):
    experiment = saved.load(FORMATS / "tcprof-explanation-1.json", Experiment)
    experiment.trials = {}
    for suspect in experiment.suspects:
        suspect.trials, suspect.reason = None, "the code cannot be replayed"
    saved.save(tmp_path / "untested.json", experiment)
    assert [section.title for section in report.load(tmp_path).sections] == ["Experiments"]


def test_benchmarks_alone_give_a_finding_and_their_machines(tmp_path):
    for name in ("rulesets", "xdp"):
        shutil.copy(FORMATS / f"tcprof-{name}-1.json", tmp_path)
    built = report.load(tmp_path)
    assert built.finding.startswith("With 3 x 2 XDP rules and direct keys inside debian:bookworm, a tail")
    assert built.finding.endswith("costs 9.2 ± 5.5 emulated ns.")
    assert "(emulated): Chaining changes throughput by" in built.also[0]
    assert built.sections[-1].blocks[0].text.startswith("Timed on an emulated CPU")


def test_ctrl_c_keeps_what_was_finished(tmp_path):
    command = [
        sys.executable,
        "-m",
        "tcprof",
        "investigate",
        "v5.9",
        "v5.10",
        "--budget",
        "100",
        "-o",
        tmp_path,
    ]
    with tools.spawn(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        while b"the replay of" not in (line := process.stderr.readline()):
            assert line
        time.sleep(0.5)
        process.send_signal(signal.SIGINT)
        assert process.wait(120) == 130
    page = (tmp_path / "report.html").read_text()
    assert "JIT code" in sections(page)
    assert "Left out: all that came after the interruption" in page


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["investigate", "v5.9"], "at least two"),
        (["investigate", "v5.9", "v5.8"], "mainline:v5.8"),
        (["investigate", "v5.9", "v5.10", "--budget", "-1"], "--budget"),
        (["report", "."], "holds no saved result"),
        (["report", "nowhere"], "cannot read the folder"),
    ],
)
def test_bad_input_writes_nothing(tcprof, tmp_path, arguments, message):
    outcome = tcprof(*arguments, cwd=tmp_path)
    assert (outcome.status, message in outcome.stderr, list(tmp_path.iterdir())) == (2, True, [])


def test_a_cut_off_result_is_an_error(tcprof, tmp_path):
    (tmp_path / "cut.json").write_text((shipped.FOLDER / "v5.9.json").read_text()[:5000])
    assert "cut.json is cut off" in tcprof("report", tmp_path).stderr


def test_a_sample_of_every_saved_format_opens(tcprof, tmp_path):
    document = tcprof("report", FORMATS, "-o", tmp_path / "all.html", "--json").json
    assert [line for line in document["left_out"] if not re.match("tcprof-(audit|machine)-", line)] == []
    expected = {
        "Experiments",
        "Flame graphs",
        "Rulesets, chained and merged",
        "XDP under traffic",
        "Egress filters",
    }
    assert expected <= set(sections((tmp_path / "all.html").read_text()))
    assert tcprof("report", FORMATS, "-o", tmp_path / "all.md", "--format", "md").status == 0
    recording = tcprof("diff-jit", FORMATS / "tcprof-recording-1.json", "v6.1", "--json").json
    assert recording["identical"]


@pytest.fixture(scope="module")
def page(tcprof, browser, investigation, tmp_path_factory):
    """The report in Chromium, with hostile names for a kernel and for two frames."""
    folder = shutil.copytree(investigation, tmp_path_factory.mktemp("hostile") / "results")
    measurement = saved.load(folder / "replay.json", Measurement)
    measurement.series[0].kernel = HOSTILE
    saved.save(folder / "replay.json", measurement, overwrite=True)
    profile = saved.load(folder / "profile-1.json", Profile)
    for index, stack in enumerate(sorted(profile.stacks, key=lambda stack: -stack.weight)):
        stack.frames.insert(0, ("<script>", "a&b;c")[index % 2])
    saved.save(folder / "profile-1.json", profile, overwrite=True)
    assert tcprof("report", folder).status == 0
    browser.get_log("browser")
    browser.get((folder / "report.html").as_uri())
    yield browser
    assert browser.get_log("browser") == []
    assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0


def test_the_slider_moves_the_bars(tcprof, page, investigation):
    chart = page.find_element(By.CLASS_NAME, "bars")
    assert chart.find_element(By.CLASS_NAME, "name").text == HOSTILE
    depths = tcprof("run", investigation / "replay.json", "--json").json["results"][1]["depths"]
    for keys, depth in (("", 33), (Keys.HOME + Keys.RIGHT * 5, 5)):
        chart.find_element(By.TAG_NAME, "input").send_keys(keys)
        assert chart.find_element(By.TAG_NAME, "output").text == str(depth)
        shown = chart.find_elements(By.CLASS_NAME, "value")[1].text
        assert float(shown.split()[0].replace(",", "")) == pytest.approx(depths[depth]["ns"]["value"], abs=1)
    longest = json.loads(chart.get_attribute("data-bars"))["longest"]
    bar, track = (chart.find_elements(By.CLASS_NAME, name)[1].rect["width"] for name in ("bar", "track"))
    assert bar / track == pytest.approx(depths[5]["ns"]["value"] / longest, abs=0.01)


def test_zoom_and_search_work_in_each_graph_alone(page):
    first, second, _ = page.find_elements(By.CLASS_NAME, "tcprof-flame")

    def frame(graph, name):
        return graph.find_element(By.CSS_SELECTOR, f'.frame[data-name="{name}"] rect')

    whole, untouched = frame(first, "all").rect["width"], frame(second, "bpf:link").rect["width"]
    assert frame(first, "<script>").rect["width"] < 0.95 * whole
    page.execute_script("arguments[0].scrollIntoView()", first)
    page.execute_script(
        "arguments[0].dispatchEvent(new MouseEvent('click', {bubbles: true}))", frame(first, "<script>")
    )
    assert frame(first, "<script>").rect["width"] == pytest.approx(whole, abs=1)
    assert frame(second, "bpf:link").rect["width"] == untouched
    first.find_element(By.CLASS_NAME, "reset").click()

    first.find_element(By.CLASS_NAME, "search").send_keys("a&b;c")
    share = float(re.search(r"([\d.]+)%", first.find_element(By.CLASS_NAME, "matched").text)[1])
    assert share == pytest.approx(100 * frame(first, "a&b;c").rect["width"] / whole, abs=0.5)
    assert second.find_element(By.CLASS_NAME, "matched").text == ""


def test_ctrl_c_leaves_an_investigation_with_its_finished_rounds(monkeypatch, tmp_path):
    take = Timer.take

    def interrupted(subject, turn):
        if turn.number == 3:
            raise KeyboardInterrupt
        return take(subject, turn)

    monkeypatch.setattr(Timer, "take", interrupted)
    with pytest.raises(api.Unfinished) as caught:
        api.investigate(["v5.9", "v5.10"], tmp_path, budget_s=0.1)
    assert (caught.value.result.complete, caught.value.result.files[-1]) == (False, "replay.json")
    assert [len(each.rounds) for each in api.load(tmp_path / "replay.json", api.Measurement).series] == [3, 3]
