"""The generated rules, checked on the host kernel against a reading of them in Python."""

import ipaddress
import socket

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tcprof_bpf.rulesets import builds as rulesets
from tcprof_bpf.rulesets import frames
from tcprof_bpf.rulesets.builds import XDP_ABORTED, XDP_DROP, XDP_PASS
from tcprof_bpf.rulesets.frames import Fields
from tcprof_bpf.rulesets.rules import KINDS, SPARED_PORTS, generate
from tcprof_bpf.runner import client as runner
from tcprof_bpf.runner import requests
from tcprof_bpf.workload import pack_packets
from tcprof_core.errors import BadInput
from tcprof_kernels.host import Host
from tcprof_kernels.machine import Needs


def matches(rule, packet):
    first, *rest = rule.arguments
    udp, tcp = packet.protocol == socket.IPPROTO_UDP, packet.protocol == socket.IPPROTO_TCP
    return {
        "source": lambda: packet.source & rest[0] == first,
        "destination": lambda: packet.destination & rest[0] == first,
        "protocol": lambda: packet.protocol == first,
        "port": lambda: (packet.protocol, packet.port) == (first, rest[0]),
        "length": lambda: udp and (packet.length, packet.source_port) == (first, rest[0]),
        "tcp_flags": lambda: tcp and packet.tcp_flags == first,
        "payload": lambda: (
            udp and packet.payload[first : first + 4] == rest[0].to_bytes(4) and packet.port == rest[1]
        ),
    }[rule.kind]()


def verdicts(workload, packets, *, filled=None):
    script = [requests.LoadObject("it", workload.object_file)]
    script += requests.fills("it", workload.slots[:filled])
    with Host().start(Needs(files=runner.files([workload]) | {"packets": pack_packets(packets)})) as machine:
        [reply] = runner.execute(
            machine, [*script, requests.RunPackets("it", workload.entry, "packets")], timeout=60
        )
    return list(reply.verdicts)


def test_rules_follow_from_the_seed_and_are_of_every_kind():
    rules = generate(4, 5, seed=7)
    assert rules == generate(4, 5, seed=7) != generate(4, 5, seed=8)
    assert [len(ruleset) for ruleset in rules] == [5] * 4
    assert {rule.kind for ruleset in rules for rule in ruleset} == set(KINDS)


@pytest.mark.parametrize(("count", "rules", "message"), [(35, 1, "allows 33 calls"), (20, 351, "up to 350")])
def test_sizes_out_of_range(count, rules, message):
    with pytest.raises(BadInput, match=message):
        generate(count, rules)


@given(
    st.integers(0, 2**32),
    st.sampled_from(["198.18.0.1", "198.19.3.4", "192.0.2.1", "10.1.2.3", "192.168.0.1"]),
    st.sampled_from([socket.IPPROTO_TCP, socket.IPPROTO_UDP, socket.IPPROTO_ICMP]),
    st.sampled_from(SPARED_PORTS),
)
def test_no_rule_matches_test_traffic(seed, address, protocol, port):
    address = int(ipaddress.IPv4Address(address))
    packet = Fields(source=address, destination=address, protocol=protocol, source_port=port, port=port)
    assert not any(matches(rule, packet) for rule in generate(1, 140, seed)[0])


@pytest.mark.parametrize(
    ("layout", "keys"), [("chained", "direct"), ("chained", "indirect"), ("merged", "indirect")]
)
def test_the_programs_drop_just_what_the_rules_say(root, layout, keys):
    rules = generate(3, 7, seed=3)
    # Another seed's probes are of the same kinds, and mostly miss.
    packets = [frames.aimed_at(rule) for seed in (3, 4, 5) for each in generate(3, 7, seed) for rule in each]
    dropped = [any(matches(rule, packet) for each in rules for rule in each) for packet in packets]
    assert all(dropped[:21]) and not all(dropped)
    got = verdicts(rulesets.workload(rules, layout, keys), [packet.frame() for packet in packets])
    assert got == [XDP_DROP if each else XDP_PASS for each in dropped]


def test_a_broken_chain_does_not_pass_packets(root):
    assert verdicts(rulesets.workload(generate(3, 7, 3), "chained"), [Fields().frame()], filled=1) == [
        XDP_ABORTED
    ]


def test_the_rules_meet_the_packets_that_python_says_they_do(root):
    rules = generate(3, 7, seed=3)
    probe = frames.probes(rules)[0]
    with_options = probe[:14] + b"\x46" + probe[15:]
    packets = [probe[:size] for size in (14, 33, 53, 54)] + [with_options[:57], with_options[:58]]
    packets.append(probe[:12] + b"\x86\xdd" + probe[14:])
    met = [verdict == XDP_DROP for verdict in verdicts(rulesets.workload(rules, "chained"), packets)]
    assert (
        met == list(map(frames.meets_the_rules, packets)) == [False, False, False, True, False, True, False]
    )
