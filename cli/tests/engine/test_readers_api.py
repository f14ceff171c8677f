from ipaddress import IPv4Network

import pytest

from tcprof import api
from tcprof_bpf.objects import setup
from tcprof_bpf.workload import DEFAULT_PACKET


def test_read_cidrs_warns_of_what_it_left_out(tmp_path):
    (tmp_path / "list").write_text("network,reason\n192.0.2.0/24,spam\n")
    with pytest.warns(UserWarning, match="hold no address: 1") as caught:
        assert api.read_cidrs(str(tmp_path / "list")) == [IPv4Network("192.0.2.0/24")]
    assert caught[0].filename == __file__


def test_read_packets_keeps_tags_and_warns_of_what_it_left_out(tmp_path):
    tagged = DEFAULT_PACKET[:12] + bytes.fromhex("81000007") + DEFAULT_PACKET[12:]
    header = bytes.fromhex("a1b2c3d4 00020004") + bytes(8) + bytes.fromhex("0000ffff 00000001")
    records = [bytes(8) + len(frame).to_bytes(4) * 2 + frame for frame in (tagged, bytes(9000))]
    (tmp_path / "capture").write_bytes(header + b"".join(records))
    with pytest.warns(UserWarning, match="offload"):
        assert api.read_packets(tmp_path / "capture") == [tagged]


def test_a_setup_file_copied_from_a_web_page(tmp_path):
    (tmp_path / "setup.toml").write_text('entry\xa0=\xa0"a\xa0b"\n')
    assert setup.resolve(api.ObjectChoice(setup=tmp_path / "setup.toml")).entry == "a\xa0b"
