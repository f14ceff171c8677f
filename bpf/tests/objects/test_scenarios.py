"""The scenarios of a setup file."""

import pytest

from tcprof_bpf.objects import setup
from tcprof_bpf.objects.choice import ObjectChoice
from tcprof_core.errors import BadInput

SETUP = """
object = "prog.o"
pcap = "day.pcap"
expect = "XDP_TX"
global = {enabled = 1, level = 2}
[scenario.usual]
[scenario.ipv6]
packet = "ipv6.hex"
expect = "XDP_PASS"
[scenario.ipv6.global]
level = 6
"""


@pytest.fixture
def resolved(tmp_path):
    def resolve(text=SETUP, **given):
        (tmp_path / "setup.toml").write_text(text)
        return list(map(setup.resolve, setup.split(ObjectChoice(setup=tmp_path / "setup.toml", **given))))

    return resolve


def test_a_scenario_overrides_the_file_name_by_name(resolved, tmp_path):
    usual, ipv6 = resolved()
    assert (usual.scenarios, usual.pcap, usual.expect) == (["usual"], tmp_path / "day.pcap", "XDP_TX")
    assert (ipv6.pcap, ipv6.packet, ipv6.expect) == (None, tmp_path / "ipv6.hex", "XDP_PASS")
    assert ipv6.globals == ["enabled=1", "level=6"]


def test_a_trigger_and_packets_replace_one_another(resolved):
    (triggered,) = resolved(scenarios="usual", trigger="uname")
    (captured,) = resolved('object = "prog.o"\ntrigger = "uname"', pcap="day.pcap")
    assert (triggered.pcap, triggered.trigger, captured.trigger) == (None, "uname", None)


def test_the_command_line_overrides_a_scenario(resolved):
    (ipv6,) = resolved(scenarios="ipv6", globals=["level=9"])
    assert ipv6.globals == ["enabled=1", "level=9"]


@pytest.mark.parametrize("words", [["ipv6", "usual", "ipv6"], "ipv6, usual"])
def test_scenarios_are_picked_once_each_in_the_order_given(resolved, words):
    assert [choice.scenarios for choice in resolved(scenarios=words)] == [["ipv6"], ["usual"]]


@pytest.mark.parametrize(
    ("text", "words", "message"),
    [
        (SETUP, "ip6", "has no scenario ip6\nDid you mean ipv6?"),
        ('object = "a.o"', "ipv6", "no scenarios to pick from"),
        ('[scenario]\npacket = "a.hex"', None, "a scenario must be a table with a name"),
        ('[[scenario]]\nname = "a"', None, "a scenario must be a table with a name"),
        ('[scenario.a]\nobject = "b.o"', None, "scenario a: a scenario has no key object"),
        ("[scenario.a]\npacket = [1]", None, "scenario a: packet has a value of the wrong kind"),
    ],
)
def test_a_wrong_scenario_is_named(resolved, text, words, message):
    with pytest.raises(BadInput) as raised:
        resolved(text, scenarios=words)
    assert message in str(raised.value)


def test_a_job_of_one_packet_asks_for_one_scenario(tmp_path):
    (tmp_path / "setup.toml").write_text(SETUP)
    with pytest.raises(BadInput, match="takes only one: usual, ipv6"):
        setup.resolve(ObjectChoice(setup=tmp_path / "setup.toml"))
