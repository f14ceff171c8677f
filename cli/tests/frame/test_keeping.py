"""A result survives a failed save, a second Ctrl-C and odd surroundings."""

import gzip
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tcprof import main
from tcprof.finish import Checkpoint, Outputs, finish
from tcprof_analyze.present import measurement
from tcprof_core import files, keeping, saved
from tcprof_core.documents.measurement import Measurement
from tcprof_core.documents.recording import Recording
from tcprof_core.errors import BadInput, CannotMeasure, Unfinished
from tcprof_jit.image import shipped
from testkit.paths import FORMATS

MEASURED = FORMATS / "tcprof-measurement-1.json"
TCPROF = [sys.executable, "-m", "tcprof"]


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TCPROF_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def result():
    return saved.load(MEASURED, Measurement)


def kept_in(errors):
    return Path(re.search(r"(?:is kept|are) in (\S+?)[.,](?:\s|$)", errors)[1])


def shell(script, *before):
    argv = [*before, "bash", "-c", script, "bash", *TCPROF]
    return subprocess.run(argv, capture_output=True, text=True, errors="replace", timeout=120, check=False)


def fail_writes(monkeypatch, folder):
    """As a disk that fills up after the destination was checked."""
    write = files.write_atomic

    def failing(path, data, *, overwrite):
        if path.absolute().is_relative_to(folder):
            raise BadInput(f"cannot write {path}: No space left on device")
        write(path, data, overwrite=overwrite)

    monkeypatch.setattr(files, "write_atomic", failing)


def test_a_name_that_was_taken_meanwhile(tmp_path, result, capsys):
    def work():
        (tmp_path / "r.json").write_text("another's")
        return result

    outputs = Outputs(json=True, output=tmp_path / "r.json", csv=tmp_path / "r.csv")
    with keeping.carrying_on() as unsaved:
        finish(outputs, work, measurement.present)
    assert json.loads(capsys.readouterr().out)["results"] and (tmp_path / "r.csv").exists()
    assert (tmp_path / "r.json").read_text() == "another's"
    assert saved.load(kept_in(str(unsaved[outputs.output])), Measurement) == result


@pytest.mark.parametrize(
    "words",
    [
        ["dump-jit", "v5.9", "-o", "full/x"],
        ["diff-jit", "v5.9", "v5.10", "-o", "full/x"],
        ["run", str(MEASURED), "--csv", "full/x"],
        ["fold", "stacks", "--json", "-o", "full/x"],
        ["flame", "stacks", "-o", "full/x.svg"],
        ["report", "results", "-o", "full/x"],
    ],
    ids=lambda words: words[0],
)
def test_every_command_shows_and_keeps_what_it_cannot_save(tmp_path, monkeypatch, capsys, words):
    (tmp_path / "stacks").write_text("main;work 5\n")
    (tmp_path / "results").mkdir()
    shutil.copy(MEASURED, tmp_path / "results")
    fail_writes(monkeypatch, tmp_path / "full")
    assert main.execute(words) == 2
    screen = capsys.readouterr()
    assert screen.out and "No space left" in screen.err and kept_in(screen.err).stat().st_size


def test_an_investigation_moves_as_a_whole(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("tcprof.engine.investigate._sample", lambda *_: {})
    monkeypatch.setattr(
        "tcprof.engine.investigate._time", lambda *_: fail_writes(monkeypatch, tmp_path / "o")
    )
    assert main.execute(["investigate", "v5.9", "v5.10", "-o", "o"]) == 2
    screen = capsys.readouterr()
    assert screen.out and {"recording-1.json", "report.html"} < {
        path.name for path in kept_in(screen.err).iterdir()
    }


def test_checkpoints_that_fail_keep_one_copy_until_one_succeeds(tmp_path, monkeypatch, result):
    checkpoint = Checkpoint(tmp_path / "full/r.json", overwrite=False)
    with keeping.carrying_on() as unsaved:
        with monkeypatch.context() as patch:
            fail_writes(patch, tmp_path / "full")
            checkpoint.save(result)
            checkpoint.save(result)
        assert list((tmp_path / "cache/interrupted").iterdir()) == [checkpoint.path]
        checkpoint.save(result)
    assert not unsaved and not list((tmp_path / "cache/interrupted").iterdir())


@pytest.mark.parametrize("name", ["x" * 300, f"new/{'é' * 200}/x", "/proc/x.json", "loop"])
def test_a_destination_is_refused_before_the_work(tmp_path, name):
    (tmp_path / "loop").symlink_to("loop/x")
    with pytest.raises(BadInput, match="cannot write"):
        finish(Outputs(output=Path(name)), lambda: pytest.fail("the work began"), measurement.present)


def test_names_that_are_long_or_not_utf8(tmp_path, capsys):
    latin1, long = os.fsdecode(b"caf\xe9.json"), "\N{GRINNING FACE}" * 63
    saved.save(tmp_path / latin1, shipped.load("v5.9"))
    assert main.execute(["dump-jit", latin1, "--json", "-o", long]) == 0
    assert json.loads(capsys.readouterr().out)["kernel"]["name"] == r"caf\xe9.json"
    assert saved.load(tmp_path / long, Recording).shapes


def test_an_interruption_without_a_destination_says_where_its_rounds_are(result, capsys):
    def work():
        raise Unfinished(result)

    with pytest.raises(KeyboardInterrupt):
        finish(Outputs(), work, measurement.present)
    assert saved.load(kept_in(capsys.readouterr().err), Measurement) == result


def test_a_result_outlives_a_crash_in_showing_it(result, capsys):
    with pytest.raises(ZeroDivisionError):
        finish(Outputs(), lambda: result, lambda _: 1 / 0)
    assert saved.load(kept_in(capsys.readouterr().err), Measurement) == result


def test_ctrl_c_waits_for_a_save(tmp_path, monkeypatch, result):
    monkeypatch.setattr(os, "fsync", lambda _: signal.raise_signal(signal.SIGINT))
    # A suite that starts in the background has another handler.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            finish(Outputs(output=tmp_path / "r.json"), lambda: result, measurement.present)
    finally:
        signal.signal(signal.SIGINT, before)
    assert saved.load(tmp_path / "r.json", Measurement) == result


def python(script, *words):
    argv = [sys.executable, "-c", f"import signal, sys\n{script}\nfrom tcprof.__main__ import main; main()"]
    return subprocess.run([*argv, *words], capture_output=True, text=True, timeout=120, check=False)


def test_a_second_ctrl_c_while_tidying_up_loses_nothing(result):
    script = """
from pathlib import Path
from tcprof.engine import jit
from tcprof_core import errors, saved
def work(*_):
    try:
        signal.raise_signal(signal.SIGINT)
    except KeyboardInterrupt:
        signal.raise_signal(signal.SIGINT)
        signal.raise_signal(signal.SIGTERM)
        raise errors.Unfinished(jit.resolve.recording("v5.9"))
jit.dump_jit = work"""
    done = python(script, "dump-jit", "v5.9", "-o", "r.json")
    assert done.returncode == 130 and saved.load(kept_in(done.stderr), Recording).shapes


@pytest.mark.parametrize("module", ["typer", "tcprof_jit.x86.text"])
def test_ctrl_c_during_start_up(module):
    hook = f"lambda event, a: event == 'import' and a[0] == {module!r} and signal.raise_signal(signal.SIGINT)"
    done = python(f"sys.addaudithook({hook})", "diff-jit", "v5.9", "v5.10")
    assert (done.returncode, done.stderr.strip()) == (130, "")


@pytest.mark.parametrize("setting", ["COLUMNS=0", "COLUMNS=3", "COLUMNS=16", "PYTHONIOENCODING=ascii"])
def test_odd_terminals_show_the_figures(setting):
    done = shell(f'{setting} "$@" run {MEASURED}')
    assert done.returncode == 0 and re.search(r"\d (±|\+/-)", done.stdout) and "\\" not in done.stdout


def test_a_deleted_working_directory(tmp_path):
    gone = "mkdir gone; cd gone; rmdir ../gone; "
    assert shell(f'{gone} "$@" run {MEASURED} -o {tmp_path}/r.json --plot {tmp_path}/r.svg').returncode == 0
    done = shell(f'{gone} "$@" dump-jit v5.9 -o r.json')
    assert done.returncode == 2 and "working directory no longer exists" in done.stderr


def test_a_limit_on_the_size_of_files():
    done = shell('ulimit -f 40; "$@" dump-jit v6.12 -o r.json')
    assert done.returncode == 2 and "direct-jmp" in done.stdout and "File too large" in done.stderr
    assert json.loads(gzip.decompress(kept_in(done.stderr).read_bytes()))["format"] == Recording.FORMAT


def test_a_full_disk_and_a_full_cache(root, tmp_path):
    script = """mkdir small; mount -t tmpfs -o size=64k none small
        "$@" dump-jit v6.12 -o small/r.json; echo "status $?"
        mkdir -p small/cache/build; cat /dev/zero > small/filler
        "$@" replay v5.9 -o small/early.json; echo "status $?"
        TCPROF_CACHE=small/cache "$@" dump-jit host; echo "status $?"
    """
    done = shell(script, "unshare", "--mount")
    assert re.findall(r"status (\d+)", done.stdout) == ["2", "2", "125"] and "direct-jmp" in done.stdout
    assert saved.load(kept_in(done.stderr), Recording).shapes
    assert "cannot write small/early.json: No space left on device\nChoose another path." in done.stderr
    assert f"the disk of the cache {tmp_path}/small/cache is full" in done.stderr


def test_a_download_into_a_full_cache_does_not_blame_the_network():
    from tcprof_kernels.fetch import store

    def fill(downloads, unpacked):
        raise CannotMeasure(
            "apt-get failed", "Check the network.", detail="write (28: No space left on device)"
        )

    with pytest.raises(CannotMeasure, match="is full"):
        store.obtain("debian:bookworm", fill)


def test_check_stops_a_bisection_after_a_double_dash():
    assert main.execute(["--", "check", "--baseline", "v0.0", "v5.9"]) == main.STOP_BISECTION


def test_rulesets_without_a_reference_loop_are_compared(tmp_path):
    body = json.loads((FORMATS / "tcprof-rulesets-1.json").read_text())
    del body["sha256"]
    (tmp_path / "r.json").write_text(re.sub(r'"control_ns": [\d.]+', '"control_ns": 0', json.dumps(body)))
    assert main.execute(["compare", "r.json", "r.json"]) == 0


def test_controls_and_overrides_are_escaped_in_every_output(tmp_path, result, capsys):
    name = "a\x1b[2J\x9b\r\N{RIGHT-TO-LEFT OVERRIDE}\N{FIRST STRONG ISOLATE}z"
    for series in result.series:
        series.kernel = name
    saved.save(tmp_path / "results/r.json", result)
    (tmp_path / "stacks").write_text(f"main;{name.replace(chr(13), '')} 5\n")
    for words in (
        "run results/r.json --csv out.csv --plot out.svg",
        "run results/r.json --json",
        "report results -o out.html",
        "report results --format md -o out.md",
        "flame stacks -o out-flame.svg",
    ):
        assert main.execute(words.split()) == 0
    written = [path.read_bytes().decode() for path in tmp_path.glob("out*") if path.suffix != ".folded"]
    assert len(written) == 5
    for text in (*capsys.readouterr(), *written):
        assert not re.search("[\x1b\x9b\u202e\u2068]|\r(?!\n)", text)
    assert r"a\x1b[2J\x9b\x0d\u202e\u2068z" in (tmp_path / "out.csv").read_text()
