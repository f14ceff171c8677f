import os
import signal
import threading
import time

import pytest

from tcprof_core.errors import CannotMeasure
from tcprof_kernels import cancel, parallel
from tcprof_kernels.machine import FleetMember
from tcprof_kernels.spec import open_kernel


def on_each(specs, job, timing):
    return parallel.on_each([open_kernel(spec) for spec in specs], job, timing=timing)


@pytest.mark.parametrize(
    ("specs", "timing"),
    [(["debian:bookworm", "debian:trixie"], False), (["ssh://a", "ssh://b", "host"], True)],
)
def test_what_runs_side_by_side(specs, timing):
    everyone = threading.Barrier(len(specs), timeout=60)
    assert sorted(parallel.values(on_each(specs, lambda kernel: everyone.wait(), timing))) == list(
        range(len(specs))
    )


def test_timed_jobs_of_one_computer_take_turns():
    specs = ["debian:bookworm", "host", "ssh://localhost", "ssh://me@a", "ssh://you@a:22"]
    threads = parallel.values(on_each(specs, lambda kernel: threading.current_thread(), True))
    assert threads[:3] == [threading.current_thread()] * 3
    assert threads[3] is threads[4] is not threads[0]


def test_a_fleet_works_on_as_many_hosts_as_it_has_forks_and_no_more():
    kernels = [open_kernel(f"ssh://lab{number}") for number in range(6)]
    for kernel in kernels:
        kernel.member = FleetMember(kernel.label, forks=3)
    trio, working = threading.Barrier(3, timeout=60), set()

    def job(kernel):
        working.add(kernel)
        trio.wait()
        time.sleep(0.05)
        count = len(working)
        trio.wait()
        working.remove(kernel)
        return count

    assert parallel.values(parallel.on_each(kernels, job, timing=True)) == [3] * 6


def test_a_failure_keeps_its_place_and_a_bug_is_raised():
    def job(kernel):
        if kernel.label == "ssh://b":
            raise CannotMeasure("down")
        return 1 / (kernel.label != "ssh://bug")

    outcomes = on_each(["ssh://a", "ssh://b", "host"], job, False)
    assert [(each.spec, each.value) for each in outcomes] == [("ssh://a", 1), ("ssh://b", None), ("host", 1)]
    with pytest.raises(CannotMeasure, match="down"):
        parallel.values(outcomes)
    with pytest.raises(ZeroDivisionError):
        on_each(["ssh://a", "ssh://bug"], job, False)


def test_ctrl_c_reaches_every_thread():
    tidied = []

    def job(kernel):
        if kernel.label == "ssh://a:1":
            return "finished"
        try:
            os.kill(os.getpid(), signal.SIGINT)
            while True:
                cancel.check()
                time.sleep(0.01)
        finally:
            cancel.check()
            tidied.append(kernel.label)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            on_each(["ssh://a:1", "ssh://a:2", "ssh://a:3"], job, True)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert tidied == ["ssh://a:2"]
