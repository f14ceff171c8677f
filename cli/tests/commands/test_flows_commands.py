"""The sample balancer over many flows, through each command that takes such a result."""

import csv
import shutil
import signal
import subprocess
import sys
import time

import pytest

from tcprof import api
from tcprof_bpf import build
from tcprof_bpf.workload import DEFAULT_PACKET
from tcprof_core import tools
from testkit.samples import compiled, write_capture

BALANCER = build.PROGRAMS / "balancer"
LABELS = ["1 flow on 1 CPU", "10,000 flows on 1 CPU"]


@pytest.fixture(scope="module")
def balancer(root):
    return "--setup", BALANCER / "balancer.toml", "--object", build.compile_bpf(BALANCER / "balancer.bpf.c")


@pytest.fixture(scope="module")
def result(balancer, tcprof, tmp_path_factory):
    """A saved run that was interrupted, and then resumed."""
    path = tmp_path_factory.mktemp("flows") / "flows.json"
    words = ["run", "host", *balancer, "--flows", "1,10k", "-o", path]
    with tools.spawn(
        [sys.executable, "-m", "tcprof", *words, "--budget", "300"], stderr=subprocess.PIPE
    ) as process:
        while not path.exists() and process.poll() is None:
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        error = process.communicate()[1].decode()
    assert process.returncode == 130 and "Repeat the command to resume" in error
    assert "this run takes up to 2 MiB, and host has " in error.partition("timing host")[0]
    partial = api.load(path, api.Measurement)
    for series in partial.series:
        series.planned_rounds = len(series.rounds) + 2
    api.save(path, partial, overwrite=True)
    assert "'flows' differs" in tcprof(*words, "--popularity", "zipf").stderr
    assert tcprof(*words).status == 0
    whole = api.load(path, api.Measurement)
    assert whole.complete and [series.rounds[:-2] for series in whole.series] == [
        s.rounds for s in partial.series
    ]
    return path


def test_it_is_shown_tabulated_and_plotted(result, ask, tmp_path):
    table, plot = tmp_path / "flows.csv", tmp_path / "flows.svg"
    _, answer, warnings = ask("show", result, "--json", "--csv", table, "--plot", plot)
    one, many = answer["results"]
    assert [(row["flows"], row["cpus"]) for row in (one, many)] == [(1, 1), (10_000, 1)]
    assert one["feeding"]["returned"] == {"XDP_TX": 1} and not one["feeding"]["full_maps"]
    assert "With 10,000 flows, the flows outnumber the room in the map flows, which has 4,096" in warnings
    rows = list(csv.DictReader(table.read_text().splitlines()))
    assert [(row["flows"], row["full_maps"]) for row in rows] == [("1", ""), ("10000", "flows")]
    assert float(rows[1]["ns_per_packet"]) == pytest.approx(many["ns_per_packet"]["value"])
    assert "ns per packet" in plot.read_text() and ">10k<" in plot.read_text()


def test_a_report_has_it(result, ask, tmp_path):
    shutil.copy(result, tmp_path)
    finding = ask("report", tmp_path, "--json")[1]["finding"]
    assert finding.startswith("Inside host, a packet takes") and finding.endswith(f"{LABELS[1]}.")
    page = (tmp_path / "report.html").read_text()
    assert "Many flows" in page and "Cost against depth" not in page


def test_a_gate_finds_the_row_that_got_slower(result, ask, tmp_path):
    measurement = api.load(result, api.Measurement)
    for series in measurement.series:
        series.rounds *= 8
    api.save(tmp_path / "before.json", measurement)
    slower = api.load(tmp_path / "before.json", api.Measurement)
    for taken in slower.series[1].rounds:
        taken.batches[0].ns *= 20
    api.save(tmp_path / "after.json", slower)
    status, answer, _ = ask(
        "check", "--baseline", tmp_path / "before.json", tmp_path / "after.json", "--json"
    )
    assert status == 1 and [check["label"] for check in answer["checks"]] == LABELS
    assert [check["verdict"] == "regression" for check in answer["checks"]] == [False, True]
    compared = ask("compare", tmp_path / "before.json", tmp_path / "after.json", "--json")[1]["comparisons"]
    assert [row["relative"]["value"] for row in compared] == pytest.approx([0, 19])


def test_a_live_kernel_gets_the_flows_of_its_baseline_and_a_replay_cannot(result, balancer, ask):
    _, answer, _ = ask("check", "--baseline", result, "host", *balancer, "--budget", "0.1", "--json")
    assert [(check["label"], check["interleaved"]) for check in answer["checks"]] == [
        (row, True) for row in LABELS
    ]
    status, _, error = ask("check", "--baseline", result, "debian:bookworm", *balancer, "--accel", "tcg")
    assert status == 125 and "on one real CPU, which flows need" in error


def test_a_profile_keeps_the_feeder_apart(balancer):
    choice = api.ObjectChoice(balancer[3], setup=balancer[1])
    sampling, flows = api.Sampling(duration=0.3), api.Flows([10_000])
    profile = api.profile("host", api.workloads(None, choice)[0], sampling=sampling, flows=flows)
    frames = {frame for stack in profile.stacks for frame in stack.frames}
    assert {"feeder", "bpf:balance"} <= frames and not any("tcprof_" in frame for frame in frames)
    assert profile.kernel == f"host with {LABELS[1]}"
    assert any("outnumber the room in the map flows" in warning for warning in profile.warnings)


def test_a_stream_is_fed_over_ssh(root, sshd, ask, tmp_path):
    frames = [DEFAULT_PACKET[:34] + bytes([port]) + DEFAULT_PACKET[35:] for port in (1, 2, 3, 1)]
    words = (
        "--object",
        compiled("flows"),
        "--entry",
        "nothing",
        "--pcap",
        write_capture(tmp_path / "in.pcap", frames),
    )
    [row] = ask("run", sshd.spec, *words, "--stream", "--budget", "0.1", "--json")[1]["results"]
    assert (row["flows"], row["feeding"]["packets"], row["feeding"]["returned"]) == (3, 4, {"XDP_TX": 1})
