"""`tcprof run` on the host, and on saved results."""

import csv
import json
import re
import signal
import statistics
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

from tcprof.engine import run
from tcprof_bpf import build, chain
from tcprof_bpf.runner import client as runner
from tcprof_bpf.runner import requests
from tcprof_core import saved, tools
from tcprof_core.documents.measurement import Measurement
from tcprof_core.errors import BadInput
from testkit.paths import FORMATS, PROGRAMS

SAMPLE = FORMATS / "tcprof-measurement-1.json"
FIREWALL = PROGRAMS / "firewall.bpf.c"
SHORT = ("--depths", "0,1,33", "--budget", "0.1")


def fitted_slope(batches):
    """Return a round's ns per call, worked out from its saved batches without tcprof."""
    depths = sorted({depth for depth, *_ in batches if depth > 0})
    times = [statistics.median(ns for at, _, ns, *_ in batches if at == depth) for depth in depths]
    return statistics.linear_regression(depths, times).slope


def test_a_run_gives_its_contract_and_its_files(root, tcprof, command, tmp_path):
    result, table, plot = (tmp_path / name for name in ("a.json", "a.csv", "a.png"))
    files = "-o", result, "--csv", table, "--plot", plot
    found = tcprof("run", "host", "--shape", "direct,indirect", *SHORT, "--json", *files).json["results"]
    assert [(each["kernel"], each["shape"], each["emulated"]) for each in found] == [
        ("host", "direct", False),
        ("host", "indirect", False),
    ]
    for each, series in zip(found, json.loads(result.read_text())["series"], strict=True):
        cost, slopes = each["ns_per_call"], [fitted_slope(round_["batches"]) for round_ in series["rounds"]]
        assert cost["value"] == pytest.approx(statistics.fmean(slopes))
        least_margin = 1.96 * statistics.stdev(slopes) / len(slopes) ** 0.5
        assert cost["low"] + least_margin < cost["value"] < cost["high"] - least_margin
        assert [depth["depth"] for depth in each["depths"]] == [0, 1, 33]
        assert (each["method"], each["cycles_source"]) in [("time", "estimated"), ("perf", "counted")]
    assert found[0]["instructions_per_call"] < found[1]["instructions_per_call"]
    assert len(list(csv.DictReader(table.read_text().splitlines()))) == 6
    assert plot.read_bytes().startswith(b"\x89PNG")

    assert json.loads(command("run", result, "--json")[1])["results"] == found
    assert json.loads(command("diff-jit", result, "host", "--json")[1])["shapes"]["direct"]["identical"]
    before = result.read_bytes()
    status, _, error = command("run", "host", "-o", result)
    assert (status, result.read_bytes()) == (2, before) and "already exists" in error


def test_the_first_format_still_reads(tcprof, tmp_path):
    outcome = tcprof("run", SAMPLE, "--published", "--plot", tmp_path / "a.svg", env={"COLUMNS": "80"})
    series = saved.load(SAMPLE, Measurement).series[0]
    slope = sum(series.slopes()) / len(series.rounds)
    [shown] = re.findall(r"^host +direct +([\d.]+) ±", outcome.stdout, re.MULTILINE)
    assert float(shown) == pytest.approx(slope, abs=0.051)
    assert "not of single runs" in " ".join(outcome.stdout.split())
    assert max(map(len, outcome.stdout.splitlines())) <= 80
    assert "Paul Chaignon" in outcome.stdout and "Paul Chaignon" in (tmp_path / "a.svg").read_text()


def test_a_result_reads_the_same_with_its_keys_in_another_order(command, tmp_path):
    (path := tmp_path / "a.json").write_text(
        json.dumps(dict(reversed(json.loads(SAMPLE.read_text()).items())))
    )
    assert command("run", path, "--json") == command("run", SAMPLE, "--json")


def test_two_results_of_one_kernel_are_told_apart(command, tmp_path):
    (copy := tmp_path / "a.json").write_bytes(SAMPLE.read_bytes())
    found = json.loads(command("run", SAMPLE, copy, "--json", "-o", tmp_path / "both.json")[1])["results"]
    names = [f"host ({SAMPLE})", f"host ({copy})"]
    assert (
        [each["kernel"] for each in found]
        == list(saved.load(tmp_path / "both.json", Measurement).recordings)
        == names
    )


def test_an_interrupted_run_keeps_its_rounds_and_resumes(root, command, tmp_path):
    path = tmp_path / "a.json"
    words = ["run", "host", "--shape", "direct,framed", "-o", path]
    with tools.spawn(
        [sys.executable, "-m", "tcprof", *words, "--budget", "60"], stderr=subprocess.PIPE
    ) as process:
        while not path.exists() and process.poll() is None:
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        assert b"Repeat the command to resume" in process.communicate()[1]
    assert process.returncode == 130
    partial = saved.load(path, Measurement)
    kept = partial.series[0].rounds
    assert not partial.complete and 0 < len(kept) < partial.series[0].planned_rounds

    status, _, error = command("run", "host", "--shape", "direct,framed", "--depths", "1-9", "-o", path)
    assert status == 2 and "'depths' differs" in error
    partial.series[0].planned_rounds = len(kept) + 1
    saved.save(path, partial, overwrite=True)
    assert command(*words)[0] == 0
    whole = saved.load(path, Measurement)
    assert whole.complete and whole.series[0].rounds[:-1] == kept


def test_a_run_does_not_resume_on_another_kernel(root):
    measurement = run.run(["host"], settings=(settings := run.RunSettings("1,2", budget_s=0.1)))
    measurement.series[0].planned_rounds += 1
    measurement.series[0].machine.release = "5.4"
    with pytest.raises(BadInput, match="release of host changed"):
        run.run(["host"], settings=settings, resume=measurement)


def test_a_kernel_that_fails_does_not_lose_the_others(root, command, tmp_path, monkeypatch):
    monkeypatch.setenv("TCPROF_SSH", "false")
    status, output, _ = command("run", "ssh://127.0.0.1", "host", *SHORT, "-o", tmp_path / "a.json", "--json")
    assert status == 125 and [each["kernel"] for each in json.loads(output)["results"]] == ["host"]
    assert not saved.load(tmp_path / "a.json", Measurement).complete


def test_an_xdp_object_is_timed_along_its_packets_path(root, command):
    words = "run", "--object", build.compile_bpf(FIREWALL), "--budget", "0.1", "--json"
    [result] = json.loads(command(*words, "--expect", "XDP_PASS")[1])["results"]
    assert (result["shape"], [each["depth"] for each in result["depths"]]) == ("object", [0, 1, 2, 3])
    assert command(*words, "--depths", "4")[0] == 2


def test_an_object_with_an_empty_slot_is_refused(root, command):
    slots = [word for n in (1, 2, 4) for word in ("--slot", f"slots:{n}=link{n}")]
    status, output, error = command(
        "run", "--object", chain.workload("direct").object, "--entry", "link0", *slots, "--expect", "4"
    )
    assert (status, output) == (2, "") and "returned TC_ACT_SHOT" in error


@pytest.fixture
def busy_ids(root, tmp_path):
    """The ids of link0 and link1 in a runner that keeps calling the one, which tail-calls the other."""
    workload = chain.workload("direct")
    (tmp_path / "packet").write_bytes(workload.packet)
    spin = requests.TimeBatches("x", "link0", "packet", 1_000_000, 200_000)
    script = [
        requests.LoadObject("x", str(workload.object)),
        requests.FillSlot("x", "slots", 1, "link1"),
        spin,
    ]
    (tmp_path / "script").write_bytes(requests.encode(script))
    with tools.spawn([runner.binary(), "script"], cwd=tmp_path) as process:
        ids = []
        while len(ids) < 34:
            time.sleep(0.05)
            with suppress(FileNotFoundError):
                text = "".join(each.read_text() for each in Path(f"/proc/{process.pid}/fdinfo").iterdir())
                ids = sorted(map(int, re.findall(r"prog_id:\s*(\d+)", text)))
        yield ids[:2]


def test_a_loaded_program_is_watched(busy_ids, command):
    entry, called = busy_ids
    [result] = json.loads(command("run", "--id", entry, "--duration", "1", "--json")[1])["results"]
    assert (result["shape"], result["method"], result["ns_per_call"]) == ("loaded", "stats", None)
    assert result["ns_per_run"]["value"] > 0
    status, _, error = command("run", "--id", called, "--duration", "0.1")
    assert status == 125 and "ran 0 times" in error and "entry program" in error


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["v5.9"], "tcprof replay v5.9"),
        (["--depths", "34"], "at most 33 calls"),
        (["--budget", "0"], "--budget cannot be 0"),
        (["--budget", "nan"], "--budget cannot be nan"),
        (["--jit", "off"], "Use it with a guest"),
        (["--plot", "a.pdf"], ".svg or .png"),
        (["--plot", "a.svg", "--plot-depth", "9", "--depths", "1,2"], "not a depth that is timed"),
        (["-o", "a.svg", "--plot", "a.svg"], "same file"),
        (["--duration", "3"], "no program is being watched"),
        (["--id", "1", "--shape", "direct"], "only watches"),
        (["--id", "1", "--method", "perf"], "--method stats"),
        ([SAMPLE, "--depths", "3"], "shown as it was measured"),
    ],
)
def test_bad_input(command, words, message):
    status, output, error = command("run", *words)
    assert (status, output) == (2, "") and message in error


@pytest.mark.parametrize(
    "damage",
    [
        lambda series: series["rounds"].clear(),
        lambda series: series["rounds"][0]["batches"].clear(),
        lambda series: series["rounds"][0]["batches"][0].__setitem__(2, 1e308),
        lambda series: series["rounds"][0].update(control_ns=0),
    ],
)
def test_a_damaged_result_is_refused(command, tmp_path, damage):
    document = json.loads(SAMPLE.read_text())
    del document["sha256"]
    damage(document["series"][0])
    (path := tmp_path / "a.json").write_text(json.dumps(document))
    assert [command(*words)[0] for words in (["run", path], ["compare", path, SAMPLE])] == [2, 2]
