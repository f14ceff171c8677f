"""The proofs must fail for a filter or a chain that is really broken."""

import dataclasses
import os
import signal

import pytest

from tcprof_bpf.rulesets import builds as rulesets
from tcprof_bpf.rulesets.rules import Rule
from tcprof_bpf.runner import requests
from tcprof_core.documents.recording import Slot
from tcprof_core.errors import CannotMeasure
from tcprof_kernels.host import Host
from tcprof_profile.rig import denylist, egress, xdp
from tcprof_profile.rig.filters import FilterCase
from tcprof_profile.rig.script import Script, TrafficSettings

pytestmark = pytest.mark.usefixtures("root")

TRAFFIC = TrafficSettings(rounds=2, duration_s=0.01)


@pytest.mark.parametrize("name", ["iptables", "ipset", "tc-lpm", "tc-hash", "cgroup"])
def test_a_filter_that_lacks_the_last_cidr_is_not_timed(name):
    (listed,) = denylist.generate([10], seed=1)
    case = FilterCase(name, listed)
    plan = egress.EgressPlan(
        cases=[case], traffic=TRAFFIC, allowed=listed.allowed(), bandwidth=10**7, load_limit_s=60
    )
    with Host().start(plan.needs()) as machine:
        machine.put({case.list_file: listed.text.replace(b"203.0.113.0/24\n", b"")})
        rig = egress.start_run(machine, "host", plan)
        with pytest.raises(CannotMeasure, match=r"let a packet through to 203\.0\.113\.255"):
            egress.measure(rig, plan)
    assert not rig.run.series[0].rounds


def test_each_filter_leaves_the_rig_as_it_found_it():
    (listed,) = denylist.generate([10], seed=1)
    cases = [FilterCase(name, listed) for name in ("iptables", "ipset", "tc-lpm", "cgroup")]
    plan = egress.EgressPlan(
        cases=cases, traffic=TRAFFIC, allowed=listed.allowed(), bandwidth=10**7, load_limit_s=60
    )
    with Host().start(plan.needs()) as machine:
        rig = egress.start_run(machine, "host", plan)

        def contents():
            steps = Script(rig)
            listing = "readlink /proc/self/ns/net; tc qdisc; ipset list -n; iptables-save; false"
            steps.add(requests.RunInside(60_000, ["sh", "-c", listing]))
            return steps.run()[-1].output

        before = contents()
        egress.measure(rig, plan)
        after = [line for line in contents().splitlines() if not line.startswith(("#", "*", ":", "COMMIT"))]
        assert after == before.splitlines() and "dev client" in before
        assert [len(each.rounds) for each in rig.run.series] == [2] * 4
        os.kill(rig.holder, signal.SIGKILL)
        with pytest.raises(CannotMeasure, match="held the rig's namespaces was killed") as raised:
            egress.measure(rig, plan)
        assert raised.value.remedy == "Run again."


def xdp_plan(rules):
    return xdp.XdpPlan(rules=rules, keys="direct", traffic=TRAFFIC, protocol="udp", threshold_ns=16_000)


def test_a_chain_that_skips_a_ruleset_is_not_timed():
    plan = xdp_plan(rulesets.generate(3, 1))
    whole = plan.builds["proof", "chained"]
    shortcut = dataclasses.replace(whole, slots=(Slot("rulesets", 1, "ruleset2"),))
    plan.builds["proof", "chained"] = shortcut
    with Host().start(plan.needs()) as machine, pytest.raises(CannotMeasure, match=r"chained .* visited"):
        xdp.start_run(machine, "host", plan)


def test_rules_that_drop_packets_are_not_timed():
    # iperf3's control connection gets by without its bare ACKs, so the traffic still flows.
    plan = xdp_plan(((Rule("tcp_flags", (0x10,)),), ()))
    with Host().start(plan.needs()) as machine, pytest.raises(CannotMeasure, match="its rules dropped"):
        xdp.start_run(machine, "host", plan)
