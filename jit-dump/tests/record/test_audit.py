import statistics

import pytest

from tcprof_analyze.calls import figures
from tcprof_analyze.present import call_graph
from tcprof_bpf import build
from tcprof_bpf.objects.debug_data import origins
from tcprof_bpf.objects.loaded import Selector, find_id
from tcprof_bpf.runner import requests
from tcprof_bpf.workload import DEFAULT_PACKET
from tcprof_core import saved
from tcprof_jit.record.audit import Audit
from testkit.paths import FORMATS, PROGRAMS
from testkit.samples import compiled

MIXED = PROGRAMS / "mixed.bpf.c"

#: Each site of mixed.bpf.c: its function, text on its line, its causes, and where it leads.
SITES = {
    ("constant", 0): ("constant", "&jumps, 1);", [], ["jumps 1 ipv4"]),
    ("constant", 1): ("constant", "bpf_tail_call_static(skb, &jumps, 5)", [], ["jumps 5 None"]),
    ("variable", 0): ("variable", "skb->mark);", ["variable-key"], ["jumps None None"]),
    ("merged_keys", 0): (
        "merged_keys",
        "skb->len > 100",
        ["different-keys"],
        ["jumps 1 ipv4", "jumps 2 ipv6"],
    ),
    ("merged_maps", 0): (
        "merged_maps",
        "map, 1",
        ["different-maps"],
        ["a_long_name_for_spares 1 None", "jumps 1 ipv4"],
    ),
    ("out_of_range", 0): ("out_of_range", "&jumps, 8", ["key-out-of-range"], ["jumps 8 None"]),
    ("set_at_load", 0): ("set_at_load", "configured);", [], ["jumps 2 ipv6"]),
    ("one_caller", 0): ("hop", "&jumps, key);", [], ["jumps 2 ipv6"]),
    ("two_callers", 0): ("hop", "&jumps, key);", ["different-keys"], ["jumps 1 ipv4", "jumps 2 ipv6"]),
    ("through_global", 0): ("global_hop", "key & 7", ["unproven-key"], ["jumps 1 ipv4"]),
}


def by_place(document):
    sites = {}
    for site in document["sites"]:
        sites[site["program"], sum(program == site["program"] for program, _ in sites)] = site
    return sites


def check_mixed(document):
    sites, lines = by_place(document), MIXED.read_text().splitlines()
    assert sites.keys() == SITES.keys()
    for place, (function, text, causes, targets) in SITES.items():
        site = sites[place]
        assert (site["function"], site["direct"]) == (function, not causes), place
        assert site["kind"].startswith("direct-") == site["direct"]
        assert text in lines[site["source"]["line"] - 1], place
        assert site["source"]["exact"] == (function != "merged_keys")
        assert [reason["cause"] for reason in site["reasons"]] == causes
        assert sorted(f"{t['map']} {t['index']} {t['program']}" for t in site["targets"]) == targets


def test_every_sort_of_site_with_its_cost(root, ask, tmp_path, monkeypatch):
    timings, replayed = figures.timings, {}
    monkeypatch.setattr(figures, "timings", lambda series: timings(replayed.setdefault(series.shape, series)))
    files = "--dot", tmp_path / "calls.dot", "-o", tmp_path / "a.json"
    status, document, error = ask("audit", compiled("mixed"), "--json", *files)
    assert status == 0, error
    check_mixed(document)
    shapes = {place: site["shape"] for place, site in by_place(document).items()}
    assert (shapes["constant", 0], shapes["one_caller", 0], shapes["two_callers", 0]) == (
        "direct",
        "subprog",
        "indirect",
    )
    for site in document["sites"]:
        cost, rounds = site["empty_chain_ns"], replayed[site["shape"]].slopes()
        assert cost["value"] == pytest.approx(statistics.fmean(rounds))
        least_margin = 1.96 * statistics.stdev(rounds) / len(rounds) ** 0.5
        assert cost["low"] + least_margin < cost["value"] < cost["high"] - least_margin
    graph = (tmp_path / "calls.dot").read_text()
    assert graph == call_graph.dot(saved.load(tmp_path / "a.json", Audit))
    assert '"constant" -> "ipv4" [label="jumps[1]\\nmixed.bpf.c:26"];' in graph
    assert '"variable" -> "map jumps"' in graph and '"map jumps" -> "ipv6" [label=2' in graph


def test_the_gate_fails_only_for_an_indirect_site(root, ask):
    status, shown, _ = ask("audit", compiled("firewall"), "--no-cost", "--fail-on-indirect")
    assert status == 1 and "4 sites in 6 programs: 3 direct, 1 indirect." in shown
    direct = build.compile_bpf(build.PROGRAMS / "chain.bpf.c", ["-DSHAPE_DIRECT"])
    assert ask("audit", direct, "--no-cost", "--fail-on-indirect")[0] == 0


@pytest.mark.guest
def test_a_loaded_chain_and_its_time(guest, audit_in_guest, keep_busy):
    slots = [("stages", 2, "ipv4"), ("protocols", 17, "udp"), ("stages", 0, "accept")]
    script = [requests.LoadObject("it", "busy.o"), *(requests.FillSlot("it", *slot) for slot in slots)]
    script += [
        requests.RunOnce("it", "ethernet", "loaded"),
        requests.Spin("it", "ethernet", "packet", 300_000),
    ]
    guest.put({"busy.o": compiled("firewall"), "packet": DEFAULT_PACKET})
    with keep_busy(guest, script):
        document = audit_in_guest("--id", find_id(guest, Selector("name", "ethernet")), "--duration", 0.5)
    assert document["programs"] == ["ethernet", "ipv4", "udp", "accept"]
    [site] = [site for site in document["sites"] if not site["direct"]]
    assert site["source"]["text"] == "bpf_tail_call(ctx, &protocols, byte_at(ctx, 23));"
    assert {each["program"] for each in document["time"]} == set(document["programs"])
    assert sum(each["share"] for each in document["time"]) == pytest.approx(1)


def test_an_objects_time_goes_only_to_the_programs_that_ran(root, tcprof):
    time = tcprof("audit", compiled("firewall"), "--no-cost", "--duration", "0.3", "--json").json["time"]
    samples = {each["program"]: each["samples"] for each in time}
    assert (samples["tcp"], samples["ipv6"]) == (0, 0) and sum(samples.values()) > 0


@pytest.mark.guest
def test_in_a_guest(audit_in_guest):
    check_mixed(audit_in_guest(compiled("mixed")))


@pytest.mark.guest
def test_hardening_is_named_and_garbled_lines_are_withheld(guest, audit_in_guest, monkeypatch):
    guest.run(["sysctl", "net.core.bpf_jit_harden=2"], timeout=30).check()
    try:
        sites = by_place(audit_in_guest(compiled("mixed")))
        # As for a loaded program, only the kernel's lines are left.
        monkeypatch.setattr(origins, "of_programs", lambda workload, xlated: {})
        bare = by_place(audit_in_guest(compiled("mixed")))
    finally:
        guest.run(["sysctl", "net.core.bpf_jit_harden=0"], timeout=30).check()
    causes = {place: [reason["cause"] for reason in site["reasons"]] for place, site in sites.items()}
    assert all(each[-1] == "hardening" for each in causes.values())
    assert (causes["constant", 0], causes["out_of_range", 0]) == (
        ["hardening"],
        ["key-out-of-range", "hardening"],
    )
    assert sites["one_caller", 0]["source"]["text"] == "bpf_tail_call(skb, &jumps, key);"
    assert (bare["constant", 0]["source"]["line"], bare["one_caller", 0]["source"]) == (26, None)


def test_a_rejection_shows_the_end_of_the_verifiers_log(root, tcprof):
    done = tcprof("run", "--object", compiled("awkward", "-DUNSAFE"), "--entry", "unsafe")
    assert done.status == 2
    assert "rejected" in done.stderr and "| invalid access to packet" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "nothing to audit"),
        ([MIXED], "not a BPF object"),
        ([MIXED, "--id", "1"], "Give only one"),
        ([MIXED, "--packet", MIXED], "Add --duration"),
        ([MIXED, "--kernel", "v5.9"], "cannot boot"),
        ([MIXED, "--json", "--dot", "-"], "same place"),
    ],
)
def test_bad_input(ask, arguments, message):
    status, _, error = ask("audit", *arguments)
    assert status == 2 and message in error


def test_the_first_saved_format_still_loads_and_names_stay_text():
    audit = saved.load(FORMATS / "tcprof-audit-1.json", Audit)
    assert [site.program for site in audit.indirect] == ["ipv4"]
    audit.programs.append('a"]; b\\')
    assert '  "a\\"]; b\\\\" [label="a\\"]; b\\\\"];' in call_graph.dot(audit)
