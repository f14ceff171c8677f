import gzip
import shutil
import subprocess
import sys

import pytest

SCRIPT = b"""\
a 7 1.1: 30 cycles:\x20
\tffffffffc0000711 bpf_prog_42739117b29b7c7c_link7+0x2d (bpf_prog_42739117b29b7c7c_link7)
\tffffffff820dd68f bpf_test_run+0x30f ([kernel.kallsyms])

a 7 1.2: 5 instructions:\x20
\t4005 caf\xe9 (/bin/a)
"""


def test_stdin_is_folded_and_other_events_are_named(tcprof):
    done = tcprof("fold", "--kernel", stdin=gzip.compress(SCRIPT))
    assert done.stdout == "a;bpf_test_run_[k];bpf_prog_42739117b29b7c7c_link7 30\n"
    assert "instructions (1 samples)" in done.stderr


def test_clean_ups_are_opt_in(tcprof):
    assert tcprof("fold", "--strip-tags", stdin=SCRIPT).stdout == "a;bpf_test_run;bpf:link7 30\n"


def test_a_file_keeps_raw_bytes_and_json_replaces_them(tcprof, tmp_path):
    output = tmp_path / "out.folded"
    done = tcprof("fold", "--event", "instructions", "--json", "-o", output, stdin=SCRIPT)
    assert done.json["stacks"] == {"a;caf\ufffd": 5}
    assert output.read_bytes() == b"a;caf\xe9 5\n"


@pytest.mark.parametrize(("arguments", "message"), [([], "stdin holds no samples"), (["/"], "cannot read /")])
def test_bad_input(tcprof, arguments, message):
    done = tcprof("fold", *arguments)
    assert (done.status, done.stdout) == (2, "")
    assert message in done.stderr


@pytest.fixture(scope="module")
def perf_data(tmp_path_factory):
    data = tmp_path_factory.mktemp("perf") / "perf.data"
    options = ["-e", "cpu-clock:u", "-c", "1000000", "-g", "-N", "-B", "--no-bpf-event", "-o", data]
    busy = [shutil.copy(shutil.which("awk"), data.with_name("my awk")), "BEGIN { while (n < 3e6) n++ }"]
    subprocess.run(["perf", "record", *options, "--", *busy], check=True, capture_output=True, timeout=60)
    return data


def test_perf_data_folds_to_as_many_samples_as_perf_counts(tcprof, perf_data):
    periods = subprocess.check_output(["perf", "script", "-F", "period", "-i", perf_data], timeout=60).split()
    stacks = tcprof("fold", perf_data, "--json").json["stacks"]
    assert sum(stacks.values()) == sum(map(int, periods)) > 0
    assert {stack.partition(";")[0] for stack in stacks} == {"my_awk"}
    assert tcprof("fold", "--json", stdin=gzip.compress(perf_data.read_bytes())).json["stacks"] == stacks


def test_perf_data_that_is_cut_off(tcprof, perf_data):
    done = tcprof("fold", stdin=perf_data.read_bytes()[:90])
    assert done.status == 2
    assert "perf script could not read stdin" in done.stderr


def test_a_reader_that_leaves_early_is_no_error(tmp_path):
    path = tmp_path / "wide.folded"
    path.write_text("".join(f"frame{n} 1\n" for n in range(30_000)))
    argv = [sys.executable, "-m", "tcprof", "fold", path]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"frame0 1\n"
        process.stdout.close()
        assert process.stderr.read() == b""
