import json
import os
import subprocess
import sys

import pytest

from tcprof_bpf import build, chain
from tcprof_bpf.runner import client as runner
from tcprof_bpf.runner import requests
from tcprof_core import tools
from tcprof_core.documents.recording import SHAPES
from tcprof_jit.image import shipped
from testkit.paths import PROGRAMS

RECORDING = (shipped.FOLDER / "v5.10.json").read_text()
SITES = PROGRAMS / "several_sites.bpf.c"


def test_the_json_contract(tcprof):
    document = tcprof("diff-jit", "v5.4", "v5.5", "--json").json
    direct = document["shapes"]["direct"]
    assert (document["identical"], direct["identical"]) == (False, False)
    assert [(direct[side]["kind"], direct[side]["instructions_per_call"]) for side in "ab"] == [
        ("retpoline-inline", 18),
        ("direct-jmp", 8),
    ]
    assert document["shapes"]["subprog"]["a"]["kind"] is None
    assert tcprof("diff-jit", "v5.5", "v5.9", "--json").json["identical"] is True

    dump = tcprof("dump-jit", "v5.10", "--shape", "subprog", "--json").json
    assert dump["kernel"]["release"] == "5.10.7"
    assert [dump["sites"][1][key] for key in ("program", "offset", "kind")] == [
        "link1",
        26 + 0x2A,
        "direct-jmp",
    ]


def test_the_main_job_needs_no_tool_and_no_heavy_library(tcprof, tmp_path):
    env = {"PATH": "", "TCPROF_CACHE": str(tmp_path / "cache"), "PYTHONPROFILEIMPORTTIME": "1"}
    outcome = tcprof("diff-jit", "v5.9", "v5.10", env=env)
    imported = {line.rpartition("|")[2].strip() for line in outcome.stderr.splitlines()}
    assert outcome.status == 0
    assert "iced_x86" in imported
    assert not imported & {"numpy", "scipy", "matplotlib", "jinja2", "elftools"}
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["v5.8"], "mainline:v5.8"),
        (["hots"], "Did you mean host"),
        (["v5.9", "--shape", "indirec"], "Did you mean indirect"),
        (["v5.9", "--site", "99"], "there is no site 99"),
        (["/"], "/"),
    ],
)
def test_bad_arguments(tcprof, arguments, message):
    outcome = tcprof("diff-jit", "v5.10", *arguments)
    assert (outcome.status, outcome.stdout) == (2, "")
    assert message in outcome.stderr


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (RECORDING[:50_000], "cut off or corrupt"),
        (RECORDING.replace("83c001", "83c002"), "checksum"),
        (RECORDING.replace('"version": 1', '"version": 99'), "Upgrade tcprof"),
        (RECORDING.replace('"sha256"', '"was"').replace('c9c3"', 'c9"'), "without a return"),
        (RECORDING.replace('"sha256"', '"was"').replace("x86_64", "aarch64"), "only x86-64"),
    ],
    ids=["empty", "cut off", "corrupt", "newer", "cut-off code", "arm64"],
)
def test_a_bad_file_is_never_identical_to_itself(tcprof, tmp_path, content, message):
    (tmp_path / "bad").write_text(content)
    outcome = tcprof("diff-jit", "bad", "bad", "--json", cwd=tmp_path)
    assert (outcome.status, outcome.stdout) == (2, "")
    assert message in outcome.stderr
    assert outcome.stderr.count("error: ") == 1


def test_names_from_files_cannot_drive_the_terminal(tcprof, tmp_path):
    hostile = RECORDING.replace('"sha256"', '"was"').replace('"link1"', '"[red]\\u001b[2J"')
    (tmp_path / "odd").write_text(hostile)
    screen = tcprof("diff-jit", "odd", "odd", cwd=tmp_path).stdout
    assert "[red]" in screen
    assert "\x1b" not in screen


def test_two_dumps_of_the_host_are_identical(tcprof, root, tmp_path):
    first = tcprof("dump-jit", "host", "-o", tmp_path / "first.json", "--json").json
    assert (first["kernel"]["release"], len(first["sites"])) == (os.uname().release, 5 * 34)
    document = tcprof("diff-jit", tmp_path / "first.json", "host", "--json").json
    assert (document["identical"], document["a"]["source"], document["b"]["source"]) == (
        True,
        "recorded",
        "live",
    )
    assert list(tcprof("diff-jit", "v5.9", "host", "--json").json["shapes"]) == list(SHAPES)

    before = (tmp_path / "first.json").read_bytes()
    assert tcprof("dump-jit", "v5.9", "-o", tmp_path / "first.json").status == 2
    assert (tmp_path / "first.json").read_bytes() == before


def test_the_chain_compiles_to_the_bytecode_of_the_recordings():
    recorded = shipped.load("v5.10").shapes
    # Another clang may order the framed shape's instructions in another way. diff-jit then says so.
    for shape in ("direct", "indirect"):
        assert chain.workload(shape).bytecode_sha256 == recorded[shape].bytecode_sha256


def test_without_privilege_the_host_is_refused(root):
    runner.binary()
    command = [sys.executable, "-m", "tcprof"]
    unprivileged = ["setpriv", "--bounding-set=-bpf,-sys_admin,-net_admin,-perfmon", *command]
    result = tools.run([*unprivileged, "dump-jit", "host"], timeout=120)
    assert (result.status, result.stdout) == (125, b"")
    assert b"Run tcprof as root" in result.stderr

    checks = json.loads(tools.run([*unprivileged, "doctor", "--json"], timeout=120).check().stdout)["checks"]
    assert {"privileges", "recording"} <= {check["name"] for check in checks if not check["ok"]}


@pytest.mark.system
def test_doctor_gives_a_remedy_for_each_gap(tcprof):
    checks = {
        c["name"]: c for c in tcprof("doctor", "--json", env={"TCPROF_PERF": "/nowhere"}).json["checks"]
    }
    assert (checks["clang"]["ok"], checks["libbpf"]["ok"], checks["perf"]["ok"]) == (True, True, False)
    assert "apt install linux-perf" in checks["perf"]["remedy"]
    assert all(check["remedy"] for check in checks.values() if not check["ok"])


@pytest.fixture
def loaded(root):
    """The entry's name in several_sites.bpf.c, kept loaded and unattached with two slots filled."""
    name = f"entry_{os.getpid()}_with_a_long_name"
    script = [
        requests.LoadObject("o", build.compile_bpf(SITES, [f"-DENTRY={name}"])),
        requests.FillSlot("o", "first", 0, "middle"),
        requests.FillSlot("o", "second", 0, "last"),
        # Enough replies to come through the runner's buffer.
        *[requests.Echo("ready" * 20)] * 100,
    ]
    with tools.spawn([runner.binary()], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write(requests.encode(script))
        process.stdin.flush()
        assert json.loads(process.stdout.readline())["reply"] == "mark"
        yield name


def test_a_loaded_program_is_followed_through_its_prog_arrays(tcprof, loaded, tmp_path):
    document = tcprof("dump-jit", "host", "--name", loaded, "-o", tmp_path / "loaded.json", "--json").json
    sites = [(site["program"], site["function"], site["kind"]) for site in document["sites"]]
    indirect = sites[2][2]
    assert not indirect.startswith("direct")
    assert sites == [
        (loaded, 0, "direct-jmp"),
        (loaded, 0, "direct-nop"),
        (loaded, 0, indirect),
        ("middle", 1, "direct-jmp"),
    ]
    assert [(slot["index"], slot["program"]) for slot in document["slots"]["loaded"]] == [
        (0, "middle"),
        (0, "last"),
    ]

    entry_id = json.loads((tmp_path / "loaded.json").read_text())["shapes"]["loaded"]["filled"][0]["id"]
    by_id = tcprof("dump-jit", "host", "--id", str(entry_id), "-o", tmp_path / "again.json", "--json").json
    assert (by_id["sites"], by_id["slots"]) == (document["sites"], document["slots"])
    third = tcprof("diff-jit", "loaded.json", "again.json", "--site", "3", "--json", cwd=tmp_path).json
    assert (third["identical"], third["shapes"]["loaded"]["a"]["kind"]) == (True, indirect)


def test_a_pinned_program_is_found_by_a_relative_path(root, tmp_path):
    script = (
        'mount -t bpf bpf "$1" && cd "$1" && "$2" prog loadall "$3" pins && exec "$4" -m tcprof dump-jit host'
    )
    words = [
        tmp_path,
        tools.require("bpftool", "pin"),
        build.compile_bpf(SITES, ["-DENTRY=entry"]),
        sys.executable,
    ]
    result = tools.run(
        ["unshare", "-m", "sh", "-c", f"{script} --pinned pins/entry --json", "sh", *words], timeout=120
    )
    assert [site["program"] for site in json.loads(result.check().stdout)["sites"]] == ["entry"] * 3


@pytest.mark.parametrize(
    "option", [["--id", "2000000000"], ["--name", "no_such_thing"], ["--pinned", "/etc/passwd"]]
)
def test_a_program_that_is_not_loaded(tcprof, root, option):
    outcome = tcprof("dump-jit", "host", *option)
    assert (outcome.status, outcome.stdout) == (2, "")
    assert "no loaded program fits" in outcome.stderr


def test_callbacks_and_kernel_variables_do_not_differ_but_a_constant_does(tcprof, root, tmp_path):
    for name, turns in (("a", 10), ("b", 10), ("c", 11)):
        made = build.compile_bpf(SITES.with_name("callbacks.bpf.c"), [f"-DTURNS={turns}"])
        assert tcprof("dump-jit", "host", "--object", made, "-o", tmp_path / name).status == 0
    verdicts = [tcprof("diff-jit", "a", other, "--json", cwd=tmp_path).json["identical"] for other in "bc"]
    assert verdicts == [True, False]


def test_a_narrow_terminal_gets_one_column_and_no_legend_for_two(tcprof):
    screen = tcprof("diff-jit", "v5.9", "v5.10", env={"COLUMNS": "60"}).stdout
    assert "--- A v5.9" in screen and "only in A" not in screen
    assert max(map(len, screen.splitlines())) <= 60
