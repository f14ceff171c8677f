from ipaddress import IPv4Address, IPv4Network, ip_network

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tcprof_core.errors import BadInput
from tcprof_profile.rig import cidr_file, denylist
from tcprof_profile.rig.denylist import Denylist

RESERVED = [ip_network(each) for each in ("198.18.0.0/15", "198.51.100.0/24", "203.0.113.0/24")]

networks = st.builds(
    lambda address, length: IPv4Network((address, length), strict=False),
    st.integers(0, 2**32 - 1) | st.integers(int(IPv4Address("198.18.0.0")), int(IPv4Address("198.18.0.9"))),
    st.integers(4, 32),
)


def lines(listed):
    return listed.text.decode().split()


def parse(text):
    return lines(cidr_file.parse(text, "deny.txt")[0])


def test_a_generated_list_has_distinct_cidrs_of_two_lengths_and_holds_the_smaller_ones():
    small, large = denylist.generate([20_000, 10], seed=1)
    assert len(set(lines(small))) == 10 and len(set(lines(large))) == 20_000
    assert set(lines(small)) < set(lines(large))
    assert large.counts == {24: 19_800, 16: 200}
    assert large.allowed() == "198.18.0.2"


def test_the_seed_alone_decides_the_list():
    assert lines(denylist.generate([10], seed=1)[0])[:3] == [
        "198.51.100.0/24",
        "34.101.177.0/24",
        "145.183.88.0/24",
    ]
    assert denylist.generate([10, 500], seed=1)[0] == denylist.generate([10], seed=1)[0]
    assert denylist.generate([10], seed=2) != denylist.generate([10], seed=1)


def test_each_probe_of_a_generated_list_is_reserved_and_has_one_cidr_to_itself():
    (listed,) = denylist.generate([20_000], seed=3)
    all_networks = [ip_network(line) for line in lines(listed)]
    covering = [[each for each in all_networks if IPv4Address(probe) in each] for probe in listed.probes]
    assert [[each.prefixlen for each in found] for found in covering] == [[24], [24], [16]]
    assert all(any(found.subnet_of(home) for home in RESERVED) for (found,) in covering)


@given(st.lists(networks, max_size=12, unique=True))
def test_the_server_is_never_denied_and_the_probes_always_are(chosen):
    chosen = list(dict.fromkeys([*chosen, ip_network("203.0.113.0/24")]))
    listed = Denylist([denylist.from_network(each) for each in chosen])
    assert not any(IPv4Address(listed.allowed()) in each for each in chosen)
    assert all(any(IPv4Address(probe) in each for each in chosen) for probe in listed.probes)
    assert "198.18.0.1" not in [listed.allowed(), *listed.probes]


def test_a_bogon_list_moves_the_server_out_of_every_reserved_range():
    bogons = "198.18.0.0/15\n192.0.2.0/24\n198.51.100.0/24\n203.0.113.0/24\n10.0.0.0/9\n"
    assert cidr_file.parse(bogons, "bogons")[0].allowed() == "10.128.0.0"


@pytest.mark.parametrize("text", ["0.0.0.0/0", "0.0.0.0/1\n128.0.0.0/1"])
def test_a_list_that_denies_everything_is_refused(text):
    with pytest.raises(BadInput, match="denies every unicast address"):
        cidr_file.parse(text, "all")[0].allowed()


def test_a_list_that_cannot_be_proven_is_refused():
    with pytest.raises(BadInput, match="no CIDR of the list ends in a unicast address"):
        assert cidr_file.parse("224.0.0.0/4\n127.0.0.1", "odd")[0].probes


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("192.0.2.7", ["192.0.2.7/32"]),
        ("192.0.2.7/24\n192.0.2.0/24\n", ["192.0.2.0/24"]),
        ("; a list\n192.0.2.0/24 ; SBL1 10.0.0.0/8\n\n# 10.0.0.0/8\n// 10.0.0.1\n", ["192.0.2.0/24"]),
        ("192.0.2.0/24#lab\n", ["192.0.2.0/24"]),
        ("  192.0.2.0 / 24 \t the lab, floor 2\n", ["192.0.2.0/24"]),
        ("192.0.2.0/255.255.255.0", ["192.0.2.0/24"]),
        ("192.0.2.0 255.255.255.0", ["192.0.2.0/24"]),
        ("192.0.2.0 0.0.0.255", ["192.0.2.0/24"]),
        ("192.0.2.1, 192.0.2.2;192.0.2.3", ["192.0.2.1/32", "192.0.2.2/32", "192.0.2.3/32"]),
        ('[\n "192.0.2.0/25",\n "192.0.2.128/25"\n]', ["192.0.2.0/25", "192.0.2.128/25"]),
        ("deny:\n  - 192.0.2.0/24\n", ["192.0.2.0/24"]),
        ("192.0.2.16 - 192.0.2.39", ["192.0.2.16/28", "192.0.2.32/29"]),
        ("```text\n192.0.2.0/24\n```", ["192.0.2.0/24"]),
        ("cidr,reason\n192.0.2.0/24,spam\n", ["192.0.2.0/24"]),
        ("me@box:~$ cat deny.txt\n192.0.2.0/24\nme@box:~$ ", ["192.0.2.0/24"]),
        ("2001:db8::/32\nfe80::1\n192.0.2.0/24", ["192.0.2.0/24"]),
    ],
)
def test_lists_as_people_write_them(text, expected):
    assert parse(text) == expected


@pytest.mark.parametrize(
    "line",
    [
        "192.0.2.0/33",
        "192.0.2.256",
        "192.0.2/24",
        "192.0.02.0/24",
        "192.0.2.0/",
        "192.0.2.0 /x",
        "192.0.2.9-192.0.2.1",
        "192.0.2.0/24 except 192.0.2.7",
        "-A INPUT ! -s 192.0.2.0/24 -j DROP",
        "ip saddr != { 192.0.2.0/24 } drop",
        "192.0.*.7",
        "192.0.2.0 U eth0 255.255.255.0",
    ],
)
@pytest.mark.parametrize("before", ["", "203.0.113.0/24"])
def test_a_line_that_could_be_misread_is_refused_by_its_number(before, line):
    with pytest.raises(BadInput, match=r"deny.txt, line 2: .* is not a CIDR"):
        parse(f"{before}\n{line}\n")


def test_what_was_changed_or_left_out_is_told():
    _, notes = cidr_file.parse("192.0.2.7/24\n192.0.2.0/24\n192.0.2.0/24\n::1\n", "deny.txt")
    assert notes == [
        "deny.txt: duplicates left out: 2",
        "deny.txt: CIDRs whose host bits were cleared: 1",
        "deny.txt: IPv6 entries left out, because the rig is IPv4: 1",
    ]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_a_file_from_windows(tmp_path, encoding):
    (tmp_path / "deny.txt").write_bytes("# list\r\n192.0.2.0/24 \r\n203.0.113.9".encode(encoding))
    assert lines(cidr_file.read(tmp_path / "deny.txt")[0]) == ["192.0.2.0/24", "203.0.113.9/32"]


@given(st.lists(networks, min_size=1, max_size=8), st.sampled_from(["\n", " # a note\n", ", ", "\t"]))
def test_written_networks_are_read_back(chosen, separator):
    assert parse(separator.join(map(str, chosen))) == list(dict.fromkeys(map(str, chosen)))


@given(st.text('0123456789./:-, #;\n"a', max_size=40))
def test_any_text_is_read_or_refused(text):
    try:
        assert all(ip_network(line) for line in parse(text))
    except BadInput as error:
        assert "deny.txt" in error.message and error.remedy


@pytest.mark.parametrize("cell", ["", "#N/A"])
def test_a_row_without_its_length_is_reported(cell):
    listed, notes = cidr_file.parse(f"address,prefix length\n192.0.2.0,24\n198.51.100.7,{cell}\n", "a.csv")
    assert listed.text == b"192.0.2.0/24\n198.51.100.7/32\n"
    assert "a.csv: rows with no length or count, each taken as one host: 1" in notes
