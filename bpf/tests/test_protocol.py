"""The runner's requests and replies, against its C source."""

import re

import pytest

from tcprof_bpf.runner import client, replies, requests
from tcprof_core.errors import BadInput

SOURCE = "".join(path.read_text() for path in sorted(client.SOURCES.glob("*.c")))


def test_each_command_has_a_request_with_enough_words():
    least = {
        name: int(count) for name, count in re.findall(r"^COMMAND\((\w+), (\d+)\)", SOURCE, re.MULTILINE)
    }
    kinds = {kind.__struct_config__.tag: kind for kind in requests.RunnerRequest.__subclasses__()}
    # Only listen.sh sends this one, with the words that a script gave it.
    assert kinds.keys() == least.keys() - {"listen"}
    assert [tag for tag, kind in kinds.items() if len(kind.__struct_fields__) < least[tag]] == []


def test_each_reply_has_a_type_with_its_keys():
    kinds = {kind.__struct_config__.tag: kind for kind in replies.kinds()}
    assert kinds.keys() == set(re.findall(r'reply_(?:begin\(|refusal\(|prog_array\([^,]+, )"(\w+)"', SOURCE))
    for tag, body in re.findall(r'reply_begin\("(\w+)"\);(.*?)(?:reply_end|\n})', SOURCE, re.DOTALL):
        assert set(re.findall(r'reply_\w+\("(\w+)"', body)) <= set(kinds[tag].__struct_fields__), tag


def test_a_request_is_one_line_of_words():
    script = [
        requests.PinToCpu(),
        requests.SetGlobal(".data", 0, b"\1\xff"),
        requests.RunInside(5, ["a b", "c"]),
    ]
    assert requests.encode(script) == b"pin\nglobal\t.data\t0\t01ff\ninside\t5\ta b\tc\n"
    with pytest.raises(BadInput, match="holds a tab"):
        requests.encode([requests.Echo("a\tb")])


def test_other_output_and_a_reply_cut_short_are_skipped():
    output = 'perf says\n{"reply":"body","address":18446744073709551615,"code":"c3"}\n{"reply":"ma'
    assert replies.parse(output) == [replies.BodyReply(2**64 - 1, b"\xc3")]
