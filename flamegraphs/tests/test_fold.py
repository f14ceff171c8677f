import gzip
import io
import tracemalloc
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tcprof_core.errors import BadInput
from tcprof_flame import events, folded, names, perf_script, sources, stacks
from tcprof_flame.fold import read_profile

TWO_EVENTS = b"""\
# ========
# cmdline : /usr/bin/perf record -e cycles -e instructions -g
run  7617 [001]  1428.458597:    300 cycles:ppp:\x20
\tffffffffc0000711 bpf_prog_42739117b29b7c7c_link0+0x2d (bpf_prog_42739117b29b7c7c_link0)
\tffffffff820dd68f bpf_test_run+0x30f ([kernel.kallsyms])

run  7617 [001]  1428.459597:    70 instructions:ppp:\x20
\tffffffff820dd68f bpf_test_run+0x30f ([kernel.kallsyms])

run  7617 [001]  1428.460597:    500 cycles:ppp:\x20
\tffffffffc0000711 bpf_prog_42739117b29b7c7c_link0+0x2d (bpf_prog_42739117b29b7c7c_link0)
\tffffffff820dd68f bpf_test_run+0x30f ([kernel.kallsyms])

"""
LINK0 = "run;bpf_test_run;bpf_prog_42739117b29b7c7c_link0"


def read(data, **options):
    return read_profile(io.BytesIO(data), "input", **options)


def fold(data, **options):
    return stacks.weights(read(data, **options))


def one_frame(line, command=b"app", **options):
    (stack,) = fold(command + b" 12 1.5: 1 cycles:\n\t" + line + b"\n\n", **options)
    return stack


def test_periods_of_the_first_event_are_summed():
    profile = read(TWO_EVENTS)
    assert profile.events == ["cycles:ppp", "instructions:ppp"]
    assert stacks.weights(profile) == {LINK0: 800}
    assert stacks.sample_count(profile, "cycles:ppp") == 2
    assert stacks.warnings_of(profile) == []


def test_an_event_is_chosen_without_its_modifiers():
    assert fold(TWO_EVENTS, event="instructions") == {"run;bpf_test_run": 70}
    with pytest.raises(BadInput, match="Choose one of: cycles:ppp, instructions:ppp"):
        fold(TWO_EVENTS, event="branches")


@pytest.mark.parametrize(
    ("event", "base"),
    [
        ("cycles:ppp", "cycles"),
        ("cpu_atom/cycles/P", "cycles"),
        ("cpu-cycles:u", "cycles"),
        ("cpu-clock/period=5/", "cpu-clock"),
        ("cpu/event=0x3c,name=cycles/", "cycles"),
        ("sched:sched_switch", "sched:sched_switch"),
    ],
)
def test_base_names(event, base):
    assert events.base_name(event) == base


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.rstrip(b"\n"),
        lambda text: text[:-1],
        lambda text: text.replace(b"\n\n", b"\n"),
        lambda text: text.replace(b"\n", b"\r\n"),
        lambda text: text.replace(b"\n", b"  \n"),
        lambda text: text.replace(b"\t", b"        "),
        lambda text: text.replace(b"\t", b""),
        lambda text: b"\xef\xbb\xbf" + text[text.index(b"run ") :],
        lambda text: text.decode().encode("utf-16"),
        lambda text: text.decode().replace(" ", "\N{NO-BREAK SPACE}").encode(),
        lambda text: text.replace(b")\n", b")\n  test_run.c:431\n"),
        lambda text: b"# padding\n" * 20_000 + text,
        gzip.compress,
    ],
)
@pytest.mark.parametrize("block_size", [64, sources.BLOCK_SIZE])
def test_text_as_people_save_it(change, block_size, monkeypatch):
    monkeypatch.setattr(sources, "BLOCK_SIZE", block_size)
    profile = read(change(TWO_EVENTS))
    assert stacks.weights(profile) == {LINK0: 800}
    assert stacks.warnings_of(profile) == []


@pytest.mark.parametrize(
    ("first_line", "expected"),
    [
        (b"a 5 1.0: 7 cycles:", {"a;f": 7}),
        (b"Web Content 2  55/56 [003] 1.0: 7 cycles:", {"Web_Content_2;f": 7}),
        (b"kworker/u8:2-ev 55 [003] 1.0: cycles:", {"kworker/u8:2-ev;f": 1}),
        (b"java 19983 cycles:", {"java;f": 1}),
        (b":-1 -1 [000] 1.0: 7 cycles:", {":-1;f": 7}),
        (b"a;b 5 1.0: 7", {"a:b;f": 7}),
        (b"sh 5 [000] 1.0: sched:sched_switch: prev_comm=sh prev_pid=5 prio: 120", {"sh;f": 1}),
    ],
)
def test_first_lines(first_line, expected):
    twice = {stack: 2 * weight for stack, weight in expected.items()}
    assert fold((first_line + b" \n\t  400570 f (/bin/x)\n\n") * 2) == twice


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (b"4005 Foo::run(int) const+0x1c (/opt/my app/lib.so (deleted))", "Foo::run"),
        (b"4005 [unknown] (/opt/my app/lib foo.so)", "[lib foo.so]"),
        (b"0 [unknown] ([unknown])", "[unknown]"),
        (b"4005 net/http.(*Client).Do (/bin/go)", "net/http.(*Client).Do"),
        (b"4005 (anonymous namespace)::f(int) (/bin/x)", "(anonymous namespace)::f"),
        (b"4005 Ptr::operator->() (/bin/x)", "Ptr::operator->"),
        (b"4005 outer->inner (/tmp/perf-1.map)", "outer;inner_[i]"),
        (b"4005 a;b'c\" (/bin/x)", "a:bc"),
        (b"4005 main", "main"),
        (
            b"4005 run(int)::{lambda(int)#1}::operator()(int) const (/x)",
            "run(int)::{lambda(int)#1}::operator()",
        ),
        (b"4005 operator<<(std::ostream&, F<void (int)>)+0x1 (/x+0x4005)", "operator<<"),
        (b"4005 <fn(A) -> B as T>::call (/x)", "<fn(A) -> B as T>::call"),
        (b"4005 jitted ([anon:dalvik])", "jitted"),
        (b"4005 veth_poll (/lib/modules/6.1/veth.ko.xz)", "veth_poll_[k]"),
        (b"4005 tcp_sendmsg (/boot/vmlinux)", "tcp_sendmsg_[k]"),
        (b"4005 nf_hook+0x7 ([nf_conntrack])", "nf_hook_[k]"),
    ],
)
def test_frame_names(line, expected):
    assert one_frame(line, mark_kernel=True) == f"app;{expected}"


def test_java_classes_lose_their_letter():
    assert one_frame(b"4005 Ljava/io/File;::get (/tmp/perf-1.map)", b"java") == "java;java/io/File:::get"


def test_bytes_that_are_not_utf8_come_out_as_they_went_in():
    weights = fold(b"caf\xe9 1 1.0: 2 cycles:\n\t1 \xff\xfe (/bin/x)\n\n")
    assert folded.encode(weights) == b"caf\xe9;\xff\xfe 2\n"


def test_one_line_samples():
    line = b"              dd 27390  1320.2:  100 cpu-clock:  ffffffff820dd5c6 %b+0x246 ([kernel.kallsyms])\n"
    assert fold(line % b"read" * 3 + line % b"write") == {"dd;read": 300, "dd;write": 100}


def test_what_went_wrong_in_the_recording_is_counted():
    profile = read(
        b"a 1 1.0: 1 cpu-clock: \n\n" * 3
        + b"a 1 1.1: PERF_RECORD_LOST lost 40\n" * 2
        + b"a 1 1.2: 1 cpu-clock: \n\tffffffffc0000711 [unknown] ([unknown])\n\n"
        + b"Warning: something\n\n" * 2
        + b"a 1 1.3: 1 cpu-clock: \n\tffffffff81000711 ___bpf_prog_run+0x5 ([kernel.kallsyms])\n\n"
    )
    assert (profile.lost, profile.unresolved, profile.empty) == (80, 1, 3)
    warnings = "\n".join(stacks.warnings_of(profile))
    for words in (
        "left out: 2,",
        "lost 80",
        "3 of 5 samples have an empty",
        "1 of 5 samples hit",
        "interpreter",
    ):
        assert words in warnings


def test_a_sample_that_is_cut_off_is_reported():
    assert "cut off" in stacks.warnings_of(read(TWO_EVENTS[:-30]))[0]


def test_folded_stacks_are_merged_and_sorted():
    weights = fold(b"$ cat out.folded\nb;worker 2 5\na 1.25\nb;worker 2 6\n")
    assert folded.encode(weights) == b"a 1.25\nb;worker 2 11\n"


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "holds no samples"),
        (b"# ========\n# nothing\n", "holds no samples"),
        (b"a;b 0\n", "holds no samples"),
        (b"Dear reader,\nthis is prose.\n", "it is not a perf.data"),
        (bytes(range(256)) * 9, "it is not a perf.data"),
        (gzip.compress(TWO_EVENTS, mtime=0)[:-20], "cut off or corrupt"),
        (b"a 1 1.0: cycles:\n" + b"\t1 f (x)\n" * 5000, "over 4095 frames"),
        (b"f;" * 5000 + b"f 1\n", "over 4096 frames"),
        (TWO_EVENTS + b"x" * (9 << 20), "no start of a sample"),
        (b"a 1\n" * 9 + b"x" * (9 << 20), "a line is over"),
    ],
    ids=range(10),
)
def test_bad_input(data, message):
    with pytest.raises(BadInput, match=message):
        read(data)


SAMPLE = st.tuples(
    st.sampled_from(["a", "dd", "worker 1", "worker 2"]),
    st.sampled_from(["cycles", "instructions"]),
    st.integers(1, 10**12),
    st.lists(st.sampled_from(["main", "add", "x: 1", "f 2"]), max_size=3),
)


@given(st.lists(SAMPLE, min_size=1, max_size=40), st.integers(1, 300))
def test_counting_agrees_with_a_plain_count_wherever_blocks_end(samples, size):
    text, expected = "", Counter()
    for index, (command, event, period, frames) in enumerate(samples):
        lines = [f"{command} 12 {index}.5: {period} {event}: ", *(f"\t 400 {name} (/x)" for name in frames)]
        text += "\n".join(lines) + "\n\n"
        expected[event, command, tuple(frames)] += period
    blocks = [text[start : start + size].encode() for start in range(0, len(text), size)]
    tallies = perf_script.read(blocks, lambda frame: frame.symbol).tallies
    assert {(event, *key): tally[0] for event in tallies for key, tally in tallies[event].items()} == expected


@given(st.lists(st.sampled_from([*TWO_EVENTS.split(b" "), b" ", b"\n", b"(", b": ", b"\xff", b"9" * 5000])))
def test_any_text_is_read_or_refused(pieces):
    try:
        profile = read(b" ".join(pieces))
    except BadInput:
        return
    assert sum(stack.weight for stack in profile.stacks) > 0


def test_memory_does_not_grow_with_raw_stacks_that_never_repeat(monkeypatch):
    monkeypatch.setattr(perf_script, "CACHE_LIMIT", 50_000)
    blocks = (b"a 1 1.0: 2 cycles: \n\t%x f+0x%x (/x)\n\n" % (n, n) for n in range(10_000))
    tracemalloc.start()
    samples = perf_script.read(blocks, lambda frame: frame.symbol)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert samples.tallies == {"cycles": {("a", ("f",)): [20_000, 10_000]}}
    assert peak < 300_000


def test_names_are_changed_while_reading():
    assert "run;bpf_test_run;bpf:link0" in fold(TWO_EVENTS, rename=names.strip_tag)
    text = (
        b"bpf_prog_0123456789abcdef_a 1\nbpf_prog_1123456789abcdef_a_[k] 2\nx_bpf_prog_0123456789abcdef 4\n"
    )
    assert fold(text, rename=names.strip_tag) == {"bpf:a": 3, "x_bpf_prog_0123456789abcdef": 4}


def test_folded_stacks_add_up_across_batches(monkeypatch):
    monkeypatch.setattr(sources, "BLOCK_SIZE", 64)
    monkeypatch.setattr(folded, "_BATCH_SIZE", 500)
    monkeypatch.setattr(folded, "_UNMERGED_STACKS", 20)
    assert fold(b"a;b 2\n" * 500) == {"a;b": 1000}
    assert fold(b"a;c 1\na;b 2\n" * 500) == {"a;b": 1000, "a;c": 500}


def test_clean_ups():
    profile = read(
        b"run;bpf_prog_0123456789abcdef_link1;bpf_prog_1123456789abcdef_hop1;"
        b"bpf_prog_2123456789abcdef_link2 1\n"
        b"run;bpf_prog_3123456789abcdef_link12 2\n"
        b"run;bpf_prog_test_run_skb;bpf_prog_4123456789abcdef 4\n"
    )
    assert stacks.weights(stacks.with_links_merged(profile)) == {
        "run;bpf:link": 3,
        "run;bpf_prog_test_run_skb;bpf:4123456789abcdef": 4,
    }
    assert "run;bpf:link1;bpf:hop1;bpf:link2" in stacks.weights(stacks.renamed(profile, names.strip_tag))
