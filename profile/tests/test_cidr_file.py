import io
import json
import zipfile
from ipaddress import IPv4Address, IPv4Network, collapse_addresses, summarize_address_range
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tcprof_core.errors import BadInput
from tcprof_profile.rig import cidr_file

LISTS = Path(__file__).with_name("lists")
NET, HOST = "192.0.2.0/24", "192.0.2.7/32"


def networks(read):
    return read[0].text.decode().split()


def parse(text):
    return networks(cidr_file.parse(text, "deny.txt"))


@pytest.mark.parametrize("case", json.loads((LISTS / "index.json").read_text())["cases"])
def test_lists_that_users_bring(case):
    assert networks(cidr_file.read(LISTS / case["file"])) == case["expect"]


@pytest.mark.parametrize(
    "text",
    [
        "*filter\n-A INPUT -s 192.0.2.0/24 -j DROP\n-A INPUT -s 10.0.0.0/8 -j ACCEPT\nCOMMIT",
        "DROP       all  --  192.0.2.0/24         0.0.0.0/0",
        'ip saddr 192.0.2.0/24 counter drop comment "was 10.0.0.1"\nip saddr 10.0.0.1 accept',
        '{"elem": [{"prefix": {"addr": "192.0.2.0", "len": 24}}]}',
        '{"elem": [{"range": ["192.0.2.0", "192.0.2.255"]}]}',
        '[\n {\n  "start_ip": "192.0.2.0",\n  "end_ip": "192.0.2.255"\n }\n]',
        '[["192.0.2.0", "192.0.2.255"], ["192.0.2.0", "192.0.2.255"]]',
        '{"note": "see #4", "url": "https://example.org", "net": "192.0.2.0\\/24"}',
        json.dumps({"elem": [{"range": ["192.0.2.0", "192.0.2.255"]}]}, indent=2),
        json.dumps([{"start": "192.0.2.0", "end": "192.0.2.255"}], indent=2, sort_keys=True),
        json.dumps([{"a": "192.0.2.0", "country": "ZZ", "b": "192.0.2.255"}], indent=2),
        json.dumps([["192.0.2.0", "192.0.2.255"]], indent=2),
        " 0 ACCEPT 0 -- * * 10.0.0.1 0.0.0.0/0\n 0 DROP 0 -- * * 192.0.2.0/24 0.0.0.0/0 /* by 10.0.0.2 */",
        "allow 10.0.0.0/8;\ndeny 192.0.2.0/24;",
        "Require not ip 192.0.2.0/24",
        "access-list 9 deny ip 192.0.2.0 0.0.0.255 any",
        "add address=192.0.2.0/24 list=deny",
        "192.0.2.0/24 via 10.0.0.1 dev eth0",
        "add deny 192.0.2.0/24 timeout 30\nadd deny 192.0.2.7 nomatch",
        "!10.0.0.0/8\n> 192.0.2.0/24",
        "192.000.002.000 - 192.000.002.255 , 000 , Example",
        "Lab #7:192.0.2.0-192.0.2.255",
        "ripencc|*|ipv4|*|1|summary\nripencc|ZZ|ipv4|192.0.2.0|256|20100101|allocated",
        "inetnum:  192.0.2.0 \N{EN DASH} 192.0.2.255",
        "192.0.2.0 to 192.0.2.255",
        "192.0.2.0-255",
        "ZZ,192.0.2.255,192.0.2.0",
        "192.0.2.*",
        "192.0.2.0,24",
        '"192.0.2.0";"255.255.255.0"',
        "26.12.2026;spam;192.0.2.0/24",
        "192.0.2.0/24; was 10.0.0.0/8",
        '"192.0.2.0","192.0.2.255","3221225984","3221226239","ZZ"',
        '"3221225984","3221226239","ZZ","Nowhere"',
        "Lab #7 Inc:192.0.2.0-192.0.2.255",
        "ip route 192.0.2.0 255.255.255.0 10.0.0.1",
        "192.0.2.0/24 dev eth0 proto kernel scope link src 192.0.2.9",
        " set start-ip 192.0.2.0\n set end-ip 192.0.2.255",
        "create deny bitmap:ip range 10.0.0.0-10.0.255.255\nadd deny 192.0.2.0/24",
        "192.0.2.0,/24",
        'network,name,prefix_length\n192.0.2.0,"Lab, east",24',
        "network,name,mask\n192.0.2.0,lab,255.255.255.0",
        "prefix_length,network\n24.0,192.0.2.0",
        "network,name,prefix_length\n192.0.2.0,R&amp;D,24",
        "start,count\n192.0.2.0,256",
        '[{"key": {"prefixlen": 24, "data": "192.0.2.0"}}]',
        "192.0.2.x",
        "192.0.2.0/24 REJECT\n10.0.0.1 OK",
    ],
)
def test_one_network_in_every_dress(text):
    assert parse(text) == [NET]


@pytest.mark.parametrize(
    "text",
    [
        "192.0.2.7:443",
        "192.0.2[.]7",
        "http://192.0.2.7/24/bins",
        "192.0.2.7,24",
        "deny 192.0.2.7 0.0.0.0",
        "192.0.2.7 255.255.255.255",
        "::ffff:192.0.2.7",
        "192.0.2.7 7.2.0.192.in-addr.arpa v1.2.3.4",
        '"2026-01-02 03:04:05","192.0.2.7","443","online"',
        "ip,count\n192.0.2.7,256",
        "||192.0.2.7^\n@@||10.0.0.1^",
        '192.0.2.7 - - "GET / HTTP/1.1" 200 5 "Mozilla/5.0 Chrome/120.0.0.0 Safari/537.36"',
    ],
)
def test_one_host_in_every_dress(text):
    assert parse(text) == [HOST]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("start,end\n192.0.2.2,192.0.2.5", ["192.0.2.2/31", "192.0.2.4/31"]),
        ("192.0.2.2,192.0.2.3,ZZ\n192.0.2.9,192.0.2.11,XA", ["192.0.2.2/31", 9, "192.0.2.10/31"]),
        ("224.0.0.0,255.255.255.255,ZZ", ["224.0.0.0/3"]),
        ("elements = { 192.0.2.8, 192.0.2.15,\n 192.0.2.16, 192.0.2.23 }", [8, 15, 16, 23]),
        ('["192.0.2.2", "192.0.2.5"]', [2, 5]),
        ("192.0.2.5, 192.0.2.2", [5, 2]),
        ("192.0.2.1 192.0.2.3 192.0.2.5\n192.0.2.7 192.0.2.9", [1, 3, 5, 7, 9]),
    ],
)
def test_two_addresses_on_a_line(text, expected):
    assert parse(text) == [each if isinstance(each, str) else f"192.0.2.{each}/32" for each in expected]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("192.0.2.2,192.0.2.5", "line 1: 192.0.2.2, 192.0.2.5 may be a range or two hosts"),
        ("192.0.2.0,192.0.2.255\n192.0.3.9,192.0.3.1", "line 2: .* ends before it begins"),
        ("192.0.2.0,24\n192.0.3.7,24", "line 2: 24 after 192.0.3.7 may be a prefix length"),
        ("cidr: 192.0.2.0/24\nexcept:\n- 192.0.2.8/29", "line 2: .* an exception"),
        ("network,name,prefix_length\n192.0.2.0,lab,n/a", "line 2"),
        ("0.0.0.0 ads.example\n", "holds no IPv4 CIDR"),
        ("deny.txt\0\0\n192.0.2.7", "is not text"),
    ],
)
def test_what_is_unclear_is_refused(text, message):
    with pytest.raises(BadInput, match=message):
        parse(text)


def test_what_was_skipped_or_decided_is_told():
    text = "# a list\nfrom,to\n192.0.2.0,192.0.2.255\n192.0.2.1O\nallow 10.0.0.1\n"
    assert cidr_file.parse(text, "x")[1] == [
        "x: lines left out because they hold no address: 2, the first being line 2",
        "x: lines left out because they let addresses through: 1, the first being line 5",
        "x: pairs of addresses read as a range's first and last: 1",
    ]


def test_a_zip_archive_of_one_file(tmp_path):
    def archive(*names):
        with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as packed:
            for name in names:
                packed.writestr(name, NET)
        (tmp_path / "list").write_bytes(data.getvalue())
        return tmp_path / "list"

    assert networks(cidr_file.read(archive("a.txt", "__MACOSX/._a.txt"))) == [NET]
    with pytest.raises(BadInput, match="zip archive of 2 files"):
        cidr_file.read(archive("a.txt", "b.txt"))
    with pytest.raises(BadInput, match="Save it as CSV"):
        cidr_file.read(archive("[Content_Types].xml", "xl/workbook.xml"))


@given(st.lists(st.integers(1, 2**32 - 1).map(IPv4Address), min_size=2, max_size=2).map(sorted))
def test_a_range_is_covered_exactly(ends):
    read = map(IPv4Network, parse(f"a name:{ends[0]}-{ends[1]}"))
    assert list(collapse_addresses(read)) == list(summarize_address_range(*ends))
