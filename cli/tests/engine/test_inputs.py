"""A file is known by its content: through a pipe, and whatever the order of its keys."""

import gzip
import json
import os
import subprocess
import threading
from contextlib import ExitStack
from pathlib import Path

import pytest

from tcprof import api, inputs
from tcprof_bpf import chain
from tcprof_core import files, pipes, saved
from tcprof_core.errors import BadInput
from tcprof_jit.image import shipped
from tcprof_kernels.spec import open_kernel
from testkit.paths import FORMATS


def sample(name):
    return FORMATS / f"tcprof-{name}-1.json"


@pytest.fixture
def pipe():
    """`pipe(path)` is the shell's `<(cat path)`."""
    with ExitStack() as stack:

        def start(path):
            cat = stack.enter_context(subprocess.Popen(["cat", path], stdout=subprocess.PIPE))
            stack.callback(cat.kill)
            return f"/dev/fd/{cat.stdout.fileno()}"

        with pipes.job():
            yield start


@pytest.fixture
def ask(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def invoke(*words):
        status, output, error = command(*words, "--json")
        assert output, error
        return status, output

    return invoke


def sort_keys(source, target):
    """As `jq -S` does, and with more in front of "format" than a look at the start takes in."""
    body = json.loads(source.read_text())
    target.write_text(
        "{" + " " * 8 + json.dumps(body, sort_keys=True)[1:].replace(", ", "," + " " * 70_000, 1)
    )
    return target


@pytest.mark.parametrize(
    "line",
    [
        "run @measurement",
        "compare @measurement @measurement",
        "compare @rulesets @rulesets",
        "check --baseline @measurement @measurement",
        "explain @explanation",
        "rulesets @rulesets",
        "xdp @xdp",
        "egress @egress",
        "dump-jit @recording",
        "diff-jit @recording v5.10",
        "fold @profile",
        "flame @profile -o out.svg --force",
    ],
)
def test_a_pipe_and_sorted_keys_give_what_the_file_gives(ask, pipe, tmp_path, line):
    def result(change):
        words = line.split()
        paths = {n: str(change(sample(word[1:]))) for n, word in enumerate(words) if word[0] == "@"}
        status, output = ask(*(paths.get(n, word) for n, word in enumerate(words)))
        for path in paths.values():
            output = output.replace(path, "FILE")
        return status, json.loads(output)

    expected = result(lambda path: path)
    assert expected[0] == 0
    assert result(pipe) == expected
    # A copy for each argument, since cat may still be reading the one before.
    copies = (tmp_path / f"sorted-{number}" for number in range(2))
    assert result(lambda path: pipe(sort_keys(path, next(copies)))) == expected


def test_a_regression_against_a_piped_baseline_fails(ask, pipe, tmp_path):
    slow = saved.load(sample("measurement"), api.Measurement)
    for batch in (batch for series in slow.series for each in series.rounds for batch in each.batches):
        batch.ns *= 3
    saved.save(tmp_path / "slow.json", slow)
    assert ask("check", "--baseline", pipe(sample("measurement")), "slow.json")[0] == 1


def test_a_report_shows_results_whose_keys_were_sorted(ask, tmp_path):
    for name in "profile", "rulesets":
        sort_keys(sample(name), tmp_path / f"{name}.json")
    status, output = ask("report", tmp_path)
    assert (status, json.loads(output)["left_out"]) == (0, [])
    text = (tmp_path / "report.html").read_text()
    assert "Flame graphs" in text and "Rulesets, chained and merged" in text


def test_flame_takes_a_piped_recording_for_a_kernel(pipe):
    spec = pipe(shipped.FOLDER / "v5.9.json")
    assert not inputs.is_profile(spec)
    assert api.dump_jit(spec).kernel == shipped.load("v5.9").kernel


@pytest.mark.parametrize("wrap", [bytes, gzip.compress])
def test_a_piped_profile_is_kept_only_as_far_as_it_was_looked_at(pipe, tmp_path, wrap):
    (tmp_path / "stacks").write_bytes(wrap(b"".join(b"main;f%d 2\n" % (n % 9973) for n in range(100_000))))
    spec = pipe(tmp_path / "stacks")
    assert inputs.is_profile(spec)
    assert pipes.on_disk(Path(spec), 0).stat().st_size <= 65536
    assert sum(stack.weight for stack in api.fold(spec).stacks) == 200_000


def test_an_object_may_be_a_pipe(pipe):
    path = chain.workload("direct").object
    spec = pipe(path)
    assert inputs.is_object(spec)
    piped, plain = (api.workloads(None, api.ObjectChoice(each), any_entry=True)[0] for each in (spec, path))
    assert piped.digest() == plain.digest()
    assert piped.objects[0].original == path.read_bytes()


def test_a_kernel_image_may_be_a_pipe(pipe, tmp_path):
    image = bytearray(200_000)
    image[0x202:0x206], image[0x20E:0x210], image[0x236], image[0x300:0x305] = b"HdrS", b"\0\1", 1, b"6.1.0"
    (tmp_path / "vmlinuz").write_bytes(image)
    spec = pipe(tmp_path / "vmlinuz")
    assert not inputs.is_profile(spec)
    found = open_kernel(spec).image
    assert (found.release, found.path.read_bytes()) == ("6.1.0", image)


def test_each_call_reads_a_named_pipe_afresh(tmp_path):
    os.mkfifo(fifo := tmp_path / "fifo")
    for name in "v5.9", "v5.10":
        data = (shipped.FOLDER / f"{name}.json").read_bytes()
        threading.Thread(target=fifo.write_bytes, args=[data], daemon=True).start()
        assert api.dump_jit(str(fifo)).kernel == shipped.load(name).kernel


def test_endless_input_ends_at_the_limit(pipe):
    with pytest.raises(BadInput, match="over the limit of 1 MiB"):
        files.read_bytes(Path(pipe("/dev/zero")), limit=files.MIB)
