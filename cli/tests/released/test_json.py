"""Each released JSON key, with its type and its fixed words, and the status that comes with it."""

import csv
import json
import struct
import subprocess
from pathlib import Path

import pytest

HERE = Path(__file__).parent
#: `@xdp` in a command line is the sample of that format.
FORMATS = HERE.parent / "formats"
QUICK = "--budget 0.1 --depths 1,33"
TRAFFIC = "--rounds 2 --duration 0.01"
TRACES = "balancer-6.1 balancer-6.12"
TYPES = {dict: "object", list: "array", str: "string", bool: "boolean", int: "number", float: "number"}


def facts(value, path=""):
    """All that a line in json/ can say of a document. `*` stands for any key."""
    yield path
    if value is not None:
        yield f"{path} {TYPES[type(value)]}"
    if isinstance(value, str):
        yield f"{path} = {value}"
    elif isinstance(value, list):
        for each in value:
            yield from facts(each, f"{path}[]")
    elif isinstance(value, dict):
        for key, each in value.items():
            yield from facts(each, f"{path}.{key}")
            if path and "*" not in path:
                yield from facts(each, f"{path}.*")


def assert_kept(name, *documents):
    found = {fact for document in documents for fact in facts(document)}
    released = (HERE / "json" / f"{name}.txt").read_text().splitlines()
    assert released
    assert [line for line in released if line not in found] == []


@pytest.fixture
def ask(tcprof, tmp_path):
    """Runs a command line and then `more` with --json, in an empty folder, and checks its status."""

    def invoke(line, *more, status=0, **options):
        words = [FORMATS / f"tcprof-{w[1:]}-1.json" if w[0] == "@" else w for w in line.split()]
        done = tcprof(*words, *more, "--json", cwd=tmp_path, **options)
        assert done.status == status, done.stderr
        return json.loads(done.stdout)

    return invoke


def assert_columns_kept(path):
    """They keep their places too, for `cut` and `awk`."""
    released = (HERE / "csv-columns.txt").read_text().split()
    header, first, *_ = csv.reader(path.read_text().splitlines())
    assert header[: len(released)] == released and len(first) == len(header)


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("dump-jit", "dump-jit @recording --full"),
        ("egress", "egress @egress"),
        ("explain", "explain @explanation"),
        ("flame", "flame @profile @profile --annotate"),
        ("fold", "fold @profile"),
        ("impact", "impact --saving 20ns --calls 4 --rate 754Mpps"),
        ("xdp", "xdp @xdp"),
    ],
)
def test_without_root(ask, name, line):
    assert_kept(name, ask(line))


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("doctor", "doctor"),
        (
            "egress-measured",
            f"egress --cidrs 10,5k --filters none,iptables --load-limit 0.001 --bandwidth 1M {TRAFFIC}",
        ),
        ("rulesets", "rulesets --rulesets 3 --rules 7 --packets 50 --budget 0.1"),
    ],
)
def test_on_the_host(root, ask, name, line):
    assert_kept(name, ask(line))


def test_diff_jit(ask, tmp_path):
    documents = ask("diff-jit v5.9 v5.10 --full -o saved.json"), ask("diff-jit v5.4 @recording")
    assert_kept("diff-jit", *documents)
    assert json.loads((tmp_path / "saved.json").read_text()) == documents[0]


def test_run(ask, tmp_path):
    assert_kept("run", ask("run @measurement --published --csv depths.csv"))
    assert_columns_kept(tmp_path / "depths.csv")


def test_replay(root, ask, tmp_path):
    assert_kept("replay", ask(f"replay --validate --shape indirect {QUICK} --csv depths.csv"))
    assert_columns_kept(tmp_path / "depths.csv")


def test_compare(ask, timed):
    assert_kept("compare", ask("compare", timed(8), timed(10)))


def test_check(ask, timed):
    documents = [
        ask("check --baseline v5.5 v5.9 --measure instructions"),
        ask("check --baseline", timed(8), timed(12), status=1),
        ask("check --inconclusive skip --baseline", timed(8), timed(8.4), status=125),
        ask("check --baseline", timed(8), timed(8.4)),
        ask("check --baseline v5.4 v5.5 --measure kind"),
    ]
    verdicts = [each["checks"][0]["verdict"] for each in documents]
    assert verdicts == ["pass", "regression", "inconclusive", "inconclusive", "improvement"]
    assert_kept("check", *documents)


def test_bisect(ask):
    assert_kept("bisect", ask("bisect v5.5 v5.9 v5.10 --measure instructions"))


def test_investigate_and_report(ask):
    # Without perf, it leaves out the flame graphs, which would take most of the time.
    made = ask("investigate v5.5 v5.9 --budget 0.1 -o found", env={"TCPROF_PERF": "/nowhere"})
    assert_kept("report", made)
    assert_kept("report", ask("report found"))


def test_audit(root, ask, own_object):
    assert_kept("audit", ask("audit --no-cost --fail-on-indirect", own_object, status=1))
    assert len(ask("audit --no-cost", own_object)["sites"]) == 2


@pytest.fixture
def kernel_package(tmp_path):
    """A .deb whose kernel is only the header of a bzImage."""
    image = bytearray(0x1000)
    struct.pack_into("<B", image, 0x1F1, 1)
    struct.pack_into("<4s8xH", image, 0x202, b"HdrS", 0x100)
    struct.pack_into("<B", image, 0x236, 1)
    struct.pack_into("<5s", image, 0x300, b"6.1.0")
    control = (
        b"Package: linux-image-test\nVersion: 1\nArchitecture: amd64\nMaintainer: none\nDescription: a\n"
    )
    for name, data in ("DEBIAN/control", control), ("boot/vmlinuz-6.1.0", image):
        path = tmp_path / "tree" / name
        path.parent.mkdir(parents=True)
        path.parent.chmod(0o755)
        path.write_bytes(data)
    subprocess.run(["dpkg-deb", "--build", "tree", "kernel.deb"], cwd=tmp_path, check=True, timeout=60)
    return tmp_path / "kernel.deb"


def test_kernels(ask, tmp_path, kernel_package):
    own = {"TCPROF_CACHE": str(tmp_path / "cache")}
    assert_kept("kernels-fetch", ask("kernels fetch", kernel_package, env=own))
    assert_kept("kernels-list", ask("kernels list", env=own))
    assert_kept("kernels-remove", ask("kernels remove --all", env=own))


@pytest.mark.parametrize(
    ("name", "line", "status"),
    [
        ("trace", f"trace {TRACES} --full", 0),
        ("trace-saved", "trace @trace", 0),
        ("flame-traces", f"flame {TRACES}", 0),
        ("compare-traces", f"compare {TRACES}", 0),
        ("check-traces", "check --baseline balancer-6.12 balancer-6.1 --measure instructions", 1),
        ("bisect-traces", f"bisect {TRACES} --measure instructions", 0),
    ],
)
def test_counts_of_traces(ask, name, line, status):
    assert_kept(name, ask(line, status=status))


@pytest.mark.parametrize(
    ("name", "command", "format"),
    [
        ("run-traces", "run", "measurement"),
        ("compare-replayed-traces", "compare", "measurement"),
        ("explain-traces", "explain", "explanation"),
    ],
)
def test_saved_times_of_traces(ask, name, command, format):
    assert_kept(name, ask(command, FORMATS / f"tcprof-{format}-1-traces.json"))


def test_replay_of_traces(ask, tmp_path):
    assert_kept("replay-traces", ask(f"replay {TRACES} --budget 0.05 --csv paths.csv"))
    assert_columns_kept(tmp_path / "paths.csv")


def test_check_of_traces_by_time(ask):
    line = f"check --baseline {TRACES} --max-regression 900% --budget 0.05"
    assert_kept("check-replayed-traces", ask(line))


def test_investigate_and_report_of_traces(ask):
    made = ask(f"investigate {TRACES} --budget 0.1 -o found", env={"TCPROF_PERF": "/nowhere"})
    assert_kept("report", made)
    assert_kept("report", ask("report found"))


def test_verify(ask, broken):
    documents = ask("verify v5.10"), ask("verify", broken, status=1)
    assert [document["broken"] for document in documents] == [False, True]
    assert_kept("verify", *documents)


def test_check_of_a_broken_kernel(ask, broken):
    document = ask("check --measure instructions --baseline v5.10", broken, status=1)
    assert document["broken"] and document["regression"]
    assert_kept("check-broken", document)


def test_diff_jit_of_an_object(root, ask, own_object):
    assert_kept("diff-jit-object", ask("diff-jit host host --entry first --object", own_object))


def test_a_fleet_with_a_host_that_fails(root, ask, tmp_path):
    # `false` stands in for ssh, so the second host is never contacted.
    (tmp_path / "hosts.ini").write_text("here ansible_connection=local\ngone ansible_host=127.0.0.1\n")
    line = f"run ansible:hosts.ini --shape indirect --method time {QUICK}"
    assert_kept("run-fleet", ask(line, status=125, env={"TCPROF_SSH": "false"}))
