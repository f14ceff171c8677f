"""Tracing programs whose hooks have no test run, by the events of a command in a real kernel."""

from contextlib import nullcontext

import pytest

from tcprof import api, main
from tcprof.engine.sources import Source
from tcprof_bpf import chain
from tcprof_bpf.runner import client as runner
from tcprof_core import saved
from tcprof_core.errors import BadInput
from tcprof_jit.record import recorder
from tcprof_kernels.guest.boot import Guest
from tcprof_profile.trace import events, tracer
from tcprof_profile.trace.kernel_symbols import KernelSymbols
from testkit.samples import compiled

GUEST = "debian:bookworm"
UNAME, WRITE = 63, 1


def workload(entry, trigger="uname", **options):
    return api.workloads(None, api.ObjectChoice(compiled("hooks"), entry, trigger=trigger, **options))[0]


@pytest.fixture(scope="module")
def booted():
    guest = Source(GUEST, access=api.Access()).guest()
    with guest.start(runner.needs([workload("entered")])) as machine:
        yield guest, machine


@pytest.fixture
def trace(booted):
    guest, machine = booted

    def take(*arguments, **options):
        chosen = workload(*arguments, **options)
        machine.put(chosen.files)
        return tracer.trace_on(machine, guest, chosen)

    return take


@pytest.fixture
def command(booted, monkeypatch, capsys):
    """Run a command in the guest that is up, and give its status and its output, unwrapped."""
    _, machine = booted

    def start(self, needs):
        machine.put({name: file for name, file in needs.files.items() if name != runner.NAME})
        return nullcontext(machine)

    def run(*words):
        status = main.execute(list(map(str, words)))
        return status, " ".join("".join(capsys.readouterr()).split())

    monkeypatch.setattr(Guest, "_start", start)
    return run


@pytest.mark.guest
def test_an_event_is_traced_through_a_tail_call_and_then_drawn_gated_and_replayed(command, tmp_path):
    options, file = ["--entry", "entered", "--trigger", "uname"], tmp_path / "trace.json"
    status, text = command("trace", GUEST, "--object", compiled("hooks"), *options, "-o", file)
    assert status == 0 and "The event went entered → note and returned 0." in text
    assert "The hook's own cost is left out" in text and "packet" not in text
    counts = api.trace_counts(saved.load(file, api.Trace))
    assert (counts.packets, counts.tail_calls.taken, [row.name for row in counts.maps]) == (1, 1, ["began"])

    status, text = command("flame", GUEST, "--object", compiled("hooks"), *options, "-o", tmp_path / "a.svg")
    assert status == 0 and "htab_map_update_elem" in (tmp_path / "a.svg").read_text()

    gate = ["check", GUEST, "--baseline", file, "--measure", "instructions", *options, "--object"]
    assert command(*gate, compiled("hooks"))[0] == 0
    status, text = command(*gate, compiled("hooks", "-DSLOWER"))
    assert status == 1 and "htab_map_delete_elem" in text
    status, text = command(*gate, compiled("hooks", "-DREFUSED"))
    assert status == 125 and "No verdict: some programs did not load" in text and "improvement" not in text

    status, text = command("replay", file, "--budget", "0.1")
    assert status == 0 and "Per event" in text and "The hook's own cost is left out" in text

    status, text = command("run", GUEST, "--object", compiled("hooks"), *options)
    assert status == 2 and "events cannot be timed inside a kernel" in text


@pytest.mark.guest
@pytest.mark.parametrize(
    ("entry", "trigger", "count"),
    [
        ("probed", "uname", 1),
        ("returned", "uname -r; uname", 2),
        ("at_entry", "uname", 1),
        ("at_exit", "uname", 1),
        ("overrides", "mkdir other", 1),
        ("on_sockets", "nc 127.0.0.1 9", 4),
        ("connects", "nc 127.0.0.1 9", 1),
        ("creates", "nc 127.0.0.1 9", 1),
    ],
)
def test_each_kind_of_hook_is_attached_where_its_section_says(trace, entry, trigger, count):
    made = trace(entry, trigger)
    assert (made.packet_count, made.runs[0].path, made.trigger) == (count, [entry], trigger)


@pytest.mark.guest
def test_later_programs_run_where_the_traced_one_was(booted, trace):
    _, machine = booted
    trace("entered")
    shapes = [chain.workload("direct")]
    machine.put(shapes[0].files)
    assert recorder.record(machine, GUEST, shapes).shape("direct").retvals[-1] == chain.MAX_DEPTH


@pytest.mark.guest
def test_a_hook_in_a_module_is_loaded_and_its_functions_are_named(booted, trace):
    guest, machine = booted
    guest.furnish(machine, runner.needs([workload("in_module")]).world)
    assert trace("in_module", "ip link add d0 type dummy").packet_count == 1
    listed = machine.run(["grep", " dummy_setup", "/proc/kallsyms"], timeout=300).text
    assert KernelSymbols(machine, guest.image).holding(int(listed[:16], 16) + 1).name == "dummy_setup"


@pytest.mark.guest
def test_a_command_that_the_program_denies_is_traced_with_a_note(trace):
    made = trace("denies", "mkdir new")
    assert made.runs[0].returned == 0xFFFFFFFF
    assert any("status 1: mkdir: " in note and "not permitted" in note for note in made.notes)


@pytest.mark.guest
def test_the_events_are_the_commands_alone_from_its_exec_on(trace):
    numbers = trace("exited").packets.returned.tolist()
    execve, clone, wait4 = 59, 56, 61
    assert numbers[0] == execve and numbers[-1] == WRITE and numbers.count(UNAME) == 1
    assert numbers.count(execve) == 1 and not {clone, wait4} & set(numbers)


@pytest.mark.guest
def test_events_that_take_different_paths_are_weighed(trace, monkeypatch):
    made = trace("dispatch")
    weights = {tuple(run.path): run.weight for run in made.runs}
    assert weights["dispatch", "named"] == 1 and made.stepped_packets == made.packet_count > 5
    assert made.unstepped_total == 0

    monkeypatch.setattr(events, "_MOST_EVENTS", 3)
    made = trace("dispatch")
    assert made.packet_count == 3 and any("Only the first 3 events" in note for note in made.notes)


@pytest.mark.guest
@pytest.mark.parametrize(
    ("entry", "trigger", "message"),
    [
        ("entered", "true", "the command of --trigger never fired tracepoint/syscalls/sys_enter_newuname"),
        ("entered", "nonesuch", "failed with status 127, and never fired"),
        ("refused", "uname", "do_sys_openat2.. is not modifiable"),
        ("nowhere", "uname", "cannot attach nowhere to kprobe/no_such_function: it has no such hook"),
    ],
)
def test_a_hook_that_is_missing_or_never_fires_is_an_error(trace, entry, trigger, message):
    with pytest.raises(BadInput, match=message):
        trace(entry, trigger)


@pytest.mark.system
@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["trace", "--entry", "entered"], "Add --trigger COMMAND"),
        (["trace", "--entry", "at_entry"], "Add --trigger COMMAND"),
        (["trace", "--entry", "on_messages"], "Nor can --trigger attach it"),
        (["trace", "--entry", "on_messages", "--trigger", "uname"], "--trigger cannot attach on_messages"),
        (["trace", "--entry", "untold", "--trigger", "uname"], "Add --type SECTION=kprobe/FUNCTION"),
        (["trace", "--entry", "probed", "--trigger", "uname", "--pcap", "a"], "--pcap does not apply"),
        (["trace", "--entry", "probed", "--trigger", " "], "--trigger names no command"),
    ],
)
def test_what_cannot_work_is_said_before_any_boot(words, message, monkeypatch, capsys):
    monkeypatch.setattr(Guest, "_start", lambda *_: pytest.fail("a guest was started"))
    assert main.execute([words[0], GUEST, "--object", str(compiled("hooks")), *words[1:]]) == 2
    assert message in " ".join(capsys.readouterr().err.split())
