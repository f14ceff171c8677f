"""Recording real kernels under QEMU."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tcprof.engine import resolve
from tcprof_core import tools
from tcprof_jit.diff.changes import diff
from tcprof_jit.image import shipped
from tcprof_jit.image.listing import Image
from tcprof_jit.image.thunks import Thunks
from tcprof_jit.record import cache, recorder
from tcprof_jit.record.search import Effort
from tcprof_jit.record.sound import Recorder
from tcprof_kernels import parallel

NOBODY = 65534
KINDS = {
    "debian:bookworm": "retpoline-thunk",
    "debian:bookworm@spectre_v2=retpoline,lfence": "lfence-jmp",
    "debian:bookworm@mitigations=off": "indirect-jmp",
}
CACHED = "debian:bookworm", "debian:bookworm@mitigations=off"
HARDENED = "debian:bookworm@bpf_jit_harden=2"
HARDENED_AGAIN = "debian:bookworm@sysctl.net.core.bpf_jit_harden=2"
NO_KCORE = "debian:bookworm@lockdown=confidentiality"
REFUSALS = {
    "debian:bookworm@bpf_jit_enable=0": "the JIT is off (net.core.bpf_jit_enable is 0)",
    "debian:bookworm@sysctl.kernel.kptr_restrict=2": "hides its JIT images (kernel.kptr_restrict is 2)",
}
# Under KVM, the host's own CPU would decide the mitigations.
CPU = "Haswell-noTSX"


@pytest.fixture(scope="module")
def outcomes():
    specs = [*KINDS, HARDENED, HARDENED_AGAIN, NO_KCORE, *REFUSALS]
    kernels = [resolve.runnable(spec, resolve.Access(cpu=CPU)) for spec in specs]
    cached = Recorder(effort=Effort(refresh=True))

    def record(kernel):
        """The search for faults is slow, so only the kernels that a test takes from the cache get it."""
        if kernel.label in CACHED:
            return cached.record(kernel)
        with kernel.start(cached.needs) as machine:
            return recorder.record(machine, kernel.label, cached.workloads)

    made = parallel.on_each(kernels, record, timing=False)
    return {outcome.spec: outcome for outcome in made}


def recorded(outcomes, spec):
    return resolve.values([outcomes[spec]])[0]


def kinds(recording, shape):
    return {site.kind for _, site in Image(recording, shape).sites()}


def thunks(recording):
    return {thunk.name: thunk for thunk in Thunks(recording.symbols).all()}


@pytest.mark.guest
@pytest.mark.parametrize("spec", KINDS)
def test_mitigations_decide_the_kind_of_an_indirect_site(outcomes, spec):
    recording = recorded(outcomes, spec)
    assert kinds(recording, "indirect") == {KINDS[spec]}
    # The last link's slot stays empty.
    assert kinds(recording, "direct") == {"direct-jmp", "direct-nop"}
    assert [shape.retvals for shape in recording.shapes.values()] == [list(range(34))] * 7


@pytest.mark.guest
def test_hardening_makes_every_call_indirect(outcomes):
    assert kinds(recorded(outcomes, HARDENED), "direct") == {"retpoline-thunk"}


@pytest.mark.guest
def test_two_hardened_loads_are_identical(outcomes):
    assert diff(recorded(outcomes, HARDENED), recorded(outcomes, HARDENED_AGAIN)).identical


@pytest.mark.guest
@pytest.mark.parametrize("spec", REFUSALS)
def test_a_kernel_that_shows_no_images_says_why(outcomes, spec):
    assert REFUSALS[spec] in outcomes[spec].error.message
    assert outcomes[spec].error.exit_status == 125


@pytest.mark.guest
def test_thunks_are_the_same_from_kcore_and_from_the_guests_memory(outcomes):
    from_kcore = thunks(recorded(outcomes, "debian:bookworm"))
    assert all(thunk.recorded for thunk in from_kcore.values())
    assert bytes.fromhex("48890c24") in from_kcore["__x86_indirect_thunk_rcx"].code  # mov [rsp], rcx
    assert thunks(recorded(outcomes, NO_KCORE)) == from_kcore


@pytest.mark.guest
def test_the_cpu_model_brings_a_return_thunk():
    recording = resolve.recording("debian:bookworm", access=resolve.Access(cpu="EPYC-Rome", refresh=True))
    assert recording.kernel.guest_cpu == "EPYC-Rome"
    assert thunks(recording)["srso_return_thunk"].recorded
    assert thunks(recording)["srso_safe_ret"].code.startswith(bytes.fromhex("488d642408"))  # lea rsp, [rsp+8]


@pytest.mark.guest
def test_thunk_versus_plain_jump_comes_from_the_cache(outcomes, tcprof):
    done = tcprof("diff-jit", *CACHED, "--shape", "indirect", "--cpu", CPU)
    assert "retpoline-thunk -> indirect-jmp" in done.stdout
    assert "booting" not in done.stderr


@pytest.mark.guest
def test_bullseye_moved_the_retpoline_into_a_thunk_and_a_damaged_cache_is_redone(tcprof):
    digest = resolve.runnable("debian:bullseye").provenance()["image_sha256"]
    for path in cache.cached_recordings(digest):
        path.write_text("{")
    done = tcprof("diff-jit", "v5.10", "debian:bullseye", "--cpu", CPU, "--json")
    direct, indirect = done.json["shapes"]["direct"], done.json["shapes"]["indirect"]
    assert direct["identical"] and not indirect["identical"]
    assert (indirect["a"]["kind"], indirect["b"]["kind"]) == ("retpoline-inline", "retpoline-thunk")
    assert done.stderr.count("booting") == 1


@pytest.mark.guest
def test_two_suites_from_an_empty_cache_without_root():
    def apt_state():
        return {
            path: path.stat().st_mtime_ns
            for top in ("/etc", "/var/lib")
            for path in Path(top, "apt").glob("*/*")
        }

    before, cache = apt_state(), tempfile.mkdtemp()
    argv = [sys.executable, "-m", "tcprof", "diff-jit", "debian:bullseye", "debian:trixie", "--json"]
    if os.geteuid() == 0:
        os.chown(cache, NOBODY, NOBODY)
        # It may read, because Python may be installed under root's home. It may write as nobody only.
        reading = ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
        argv = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups", *reading, *argv]
    try:
        done = tools.run(argv, timeout=550, env={"TCPROF_CACHE": cache, "HOME": cache}).check()
        assert Path(cache, "kernels/debian_trixie/vmlinuz").stat().st_uid != 0
    finally:
        shutil.rmtree(cache)
    direct = json.loads(done.stdout)["shapes"]["direct"]
    assert not direct["identical"]
    assert (direct["a"]["instructions_per_call"], direct["b"]["instructions_per_call"]) == (11, 17)
    assert apt_state() == before


@pytest.mark.guest
def test_ctrl_c_ends_both_guests(outcomes):
    marked = f"debian:bookworm@tcprof_test={os.getpid()}"
    argv = [sys.executable, "-m", "tcprof", "diff-jit", marked, f"{marked}@nopti"]
    with tools.spawn(argv, stderr=subprocess.PIPE) as process:
        assert [b"booting" in process.stderr.readline() for _ in range(2)] == [True, True]
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 130
        assert b"Traceback" not in process.stderr.read()
    assert tools.run(["pgrep", "-f", f"tcprof_test={os.getpid()}"], timeout=30).status == 1


def test_dry_run_prints_commands_and_fetches_nothing(tcprof, tmp_path):
    guest = "debian:trixie@mitigations=off@bpf_jit_harden=2"
    done = tcprof(
        "diff-jit", guest, "v5.9", "--dry-run", "--cpu", "EPYC", env={"TCPROF_CACHE": str(tmp_path)}
    )
    comment, command, other = done.stdout.splitlines()
    words = shlex.split(command)
    assert words[0] == "qemu-system-x86_64" and words[words.index("-cpu") + 1] == "EPYC"
    assert "mitigations=off" in words[words.index("-append") + 1].split()
    assert "net.core.bpf_jit_harden=2" in comment
    assert other == "# v5.9 is no guest: it is read from disk"
    assert list(tmp_path.iterdir()) == []


def test_bare_kernels_is_kernels_list(tcprof, tmp_path):
    env = {"TCPROF_CACHE": str(tmp_path), "COLUMNS": "80"}
    assert tcprof("kernels", env=env).stdout == tcprof("kernels", "list", env=env).stdout
    listed = {each["name"]: each for each in tcprof("kernels", "list", "--json", env=env).json["shipped"]}
    assert list(listed) == shipped.names()
    for name in ("v6.1", "v6.12"):
        assert listed[name]["provenance"]["version"].startswith(f"{name[1:]}.")
        assert len(listed[name]["provenance"]["package_sha256"]) == 64


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("dump-jit v5.9@mitigations=off", "a recording cannot be booted with them"),
        ("dump-jit v5.8", "Boot it with mainline:v5.8"),
        ("dump-jit bookworm", "Did you mean debian:bookworm"),
        ("kernels fetch v5.9", "such as mainline:v5.9"),
        ("kernels remove", "--all"),
    ],
)
def test_mistakes_get_a_remedy(tcprof, arguments, complaint):
    done = tcprof(*arguments.split())
    assert done.status == 2 and complaint in done.stderr


def test_a_shipped_name_wins_over_a_source_tree_of_that_name(tcprof, tmp_path):
    (tmp_path / "v5.9/arch/x86").mkdir(parents=True)
    assert tcprof("dump-jit", "v5.9", "--json", cwd=tmp_path).json["kernel"]["release"] == "5.9.1"
    assert "is a kernel tree" in tcprof("dump-jit", "./v5.9", cwd=tmp_path).stderr


def test_reading_a_recording_imports_nothing_that_only_live_kernels_need():
    argv = [sys.executable, "-X", "importtime", "-m", "tcprof", "diff-jit", "v5.9", "v5.10"]
    imported = {
        line.split("|")[-1].strip() for line in tools.run(argv, timeout=60).stderr.decode().splitlines()
    }
    assert "tcprof.engine.resolve" in imported
    assert not imported & {
        "tcprof_kernels.guest.boot",
        "tcprof_kernels.fetch.sources",
        "tcprof_kernels.remote.ssh",
        "tcprof_bpf.runner",
        "tcprof_bpf.build",
        "tcprof_jit.record.recorder",
        "tcprof_jit.relink",
        "tcprof_profile",
        "tcprof_flame",
        "rich.table",
        "elftools",
        "jinja2",
        "numpy",
        "tomllib",
        "zstandard",
    }
    of_objects = {name.rpartition(".")[2] for name in imported if name.startswith("tcprof_bpf.objects.")}
    assert of_objects <= {"choice", "loaded"}, "only the types of the options"
