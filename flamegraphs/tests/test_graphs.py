import xml.etree.ElementTree as ET

import pytest
from msgspec.structs import replace

from tcprof_core.documents.facts import KernelFacts
from tcprof_core.documents.profiles import Location, Profile, Stack
from tcprof_core.errors import BadInput
from tcprof_flame import annotate, colors, costs, graphs, renderers, stacks

SVG = "{http://www.w3.org/2000/svg}"


def make(weights, *, runs=100, event="cpu-clock", **fields):
    """Each sample weighs 10."""
    rows = [
        Stack(frames=stack.split(";"), event=event, samples=weight // 10, weight=weight)
        for stack, weight in weights.items()
    ]
    return Profile(**{"kernel": "k", "method": "kernel", **fields}, events=[event], stacks=rows, runs=runs)


def counted(cycles, instructions, **fields):
    profile = make(cycles, event="cycles", **fields)
    profile.stacks += make(instructions, event="instructions").stacks
    profile.events.append("instructions")
    return profile


def link(n, unwind_samples):
    frame = f"bpf:link{n}"
    return [
        Location(frame=frame, offset=0, text="push rbp", part="prologue", executed=int(n == 0)),
        Location(frame=frame, offset=1, text=f"mov edx, {n + 1}", part="body", executed=1),
        Location(
            frame=frame,
            offset=6,
            text="pop rax",
            part="unwind",
            executed=1,
            samples={"cpu-clock": unwind_samples},
        ),
    ]


def chain():
    weights = {
        "run;loop": 1000,
        "run;loop;bpf:link0;unwind": 2000,
        "run;loop;bpf:link1;unwind": 4000,
        "run;loop;bpf:link1;helper": 1000,
        "run;loop;thunk_rcx;thunk": 2000,
    }
    thunk = Location(frame="thunk_rcx", offset=0, text="ret", part="thunk", executed=2)
    return make(weights, depth=2, clock_ghz=2.0, code=[*link(0, 200), *link(1, 400), thunk])


def boxes(svg):
    """By name: the width in percent, the fill, the tooltip and the classes."""
    return {
        frame.get("data-name"): (
            float(frame.get("width").rstrip("%")),
            frame.find(f"{SVG}rect").get("fill"),
            frame.find(f"{SVG}title").text,
            frame.get("class").split(),
        )
        for frame in ET.fromstring(svg).iter(f"{SVG}svg")
        if frame.get("data-name") is not None
    }


def test_the_table_is_per_run_with_exact_instructions_and_no_ipc():
    rows = {row.frame: row for row in costs.frame_table(chain(), merge_links=True)}
    unwind = rows["bpf:link;unwind"]
    assert (unwind.ns, unwind.share, unwind.instructions, unwind.cycles, unwind.ipc) == (
        60,
        0.6,
        2,
        None,
        None,
    )
    assert (rows["bpf:link;thunk"].ns, rows["bpf:link;thunk"].instructions) == (20, 2)
    assert (rows["bpf:link;prologue"].ns, rows["bpf:link;prologue"].instructions) == (0, 1)
    assert rows["loop"].instructions is None


def test_programs_are_billed_for_their_helpers():
    assert {row.frame: row.ns for row in costs.program_table(chain())} == {
        "bpf:link1": 50,
        "bpf:link0": 20,
        "thunk_rcx": 20,
    }


def test_without_counters_ipc_is_estimated_per_call_but_never_under_emulation():
    assert costs.per_call(chain()) == costs.CallCost(
        ns=45, cycles=90, instructions=3.5, ipc=3.5 / 90, estimated=True
    )
    emulated = replace(chain(), machine=KernelFacts(release="6.1", accelerator="tcg"))
    assert (costs.per_call(emulated).cycles, costs.per_call(emulated).ipc) == (None, None)
    assert "emulated ns per run" in boxes(graphs.flame_graph(emulated))["all"][2]


def test_counters_give_ipc_per_frame_where_there_are_samples_enough():
    profile = counted(
        {"stalls": 6000, "flies": 1900, "rare": 100},
        {"stalls": 1500, "flies": 5700, "rare": 100},
        cpu_ns=4000,
    )
    rows = {row.frame: (row.ns, row.cycles, row.instructions, row.ipc) for row in costs.frame_table(profile)}
    assert rows == {"stalls": (30, 60, 15, 0.25), "flies": (9.5, 19, 57, 3), "rare": (0.5, 1, 1, None)}
    drawn = boxes(graphs.flame_graph(profile, color="ipc"))
    assert drawn["stalls"][:3] == (
        75,
        colors.by_change(0.75),
        "stalls: 60 cycles per run, 75.00%, 600 samples, 15 instructions, IPC 0.25",
    )
    assert drawn["flies"][1] == colors.by_change(-1)
    assert drawn["rare"][1] == colors.by_ipc(None)


def test_no_ipc_from_counts_that_are_not_alike():
    without_periods = counted({"f": 6000}, {"f": 1500})
    for stack in without_periods.stacks:
        stack.weight = stack.samples
    user_only = counted({"f": 6000}, {"f": 1500})
    user_only.events[1] = user_only.stacks[1].event = "instructions:u"
    assert [costs.frame_table(profile)[0].ipc for profile in (without_periods, user_only)] == [None, None]


def test_colouring_by_ipc_takes_both_events():
    with pytest.raises(BadInput, match="have no IPC"):
        graphs.flame_graph(chain(), color="ipc")


def test_a_uniform_slowdown_shows_though_shares_are_the_same():
    a, b = make({"f": 1000, "g": 3000}, runs=100), make({"f": 1000, "g": 3000}, runs=50)
    assert [(row.frame, row.change) for row in costs.difference_table(a, b)] == [("g", 30), ("f", 10)]
    drawn = boxes(graphs.difference_graph(a, b))
    assert drawn["g"][1:3] == (colors.by_change(0.5), "g: +30 ns per run (+100.0%): 30 in k, 60 in k")


def test_a_frame_that_vanished_is_drawn_at_its_old_cost():
    drawn = boxes(graphs.difference_graph(make({"f;old": 3000, "f": 500}), make({"f;new": 1000, "f": 1000})))
    assert (drawn["old"][0], drawn["new"][0]) == (60, 20)
    assert [name for name, box in drawn.items() if "vanished" in box[3]] == ["old"]
    assert drawn["f"][2].startswith("f: -15 ns per run")


def test_chains_are_compared_whatever_calls_them():
    other = chain()
    for stack in other.stacks:
        stack.frames.insert(1, "new_entry_code")
    assert {box[1] for box in boxes(graphs.difference_graph(chain(), other)).values()} == {
        colors.by_change(0)
    }


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (make({"f": 10}, machine=KernelFacts(release="6.1", accelerator="tcg")), "under emulation"),
        (make({"f": 10}, event="cycles"), "in cycles per run"),
        (make({"f": 10}, runs=None), "--runs"),
    ],
)
def test_unlike_profiles_are_not_subtracted(other, message):
    with pytest.raises(BadInput, match=message):
        graphs.difference_graph(make({"f": 10}), other)


def test_links_that_differ_only_in_operands_are_annotated_as_one():
    (listing,) = annotate.site_listings(chain())
    assert listing.frames == ["bpf:link0", "bpf:link1"]
    assert [(line.text, line.share) for line in listing.lines] == [
        ("push rbp", 0),
        ("mov edx, 1", 0),
        ("pop rax", 0.6),
    ]


def test_a_long_body_is_shortened_without_losing_samples():
    code = [
        Location(frame="bpf:f", offset=n, text="nop", part="body", samples={"cpu-clock": 1})
        for n in range(50)
    ]
    (listing,) = annotate.site_listings(make({"bpf:f;body": 500}, code=code))
    assert [line.samples for line in listing.lines] == [1, 1, 1, 44, 1, 1, 1]


def test_any_name_makes_well_formed_xml():
    names = ["]]><script>", 'a&b"c', "bell\x07", "\udcff"]
    drawn = boxes(graphs.flame_graph(make(dict.fromkeys(names, 10), kernel="<k>")))
    assert set(drawn) == {"all", "]]><script>", 'a&b"c', r"bell\x07", r"\xff"}


def test_the_deepest_stack_is_drawn():
    assert len(boxes(graphs.flame_graph(make({";".join(map(str, range(4096))): 10})))) == 4097


def titles(svg):
    return [title.text for title in ET.fromstring(svg).iter(f"{SVG}title")]


def test_flamegraph_pl_draws_a_leaf_that_ends_in_a_number():
    svg = renderers.render("flamegraph.pl", make({"main;worker 2": 3000, "main": 1000}), title="a<b")
    assert any(title.startswith("worker_2 (30,000 ns per 1000 runs, 75") for title in titles(svg))


def test_flamegraph_pl_draws_a_difference():
    svg = renderers.render("flamegraph.pl", make({"f": 1000}), make({"f": 4000}), title="t")
    assert any(title.startswith("f (40,000 ns per 1000 runs") and "+75.00%" in title for title in titles(svg))


def test_merging_links_leaves_the_profile_as_it_was():
    profile = chain()
    stacks.with_links_merged(profile)
    assert profile == chain()
