"""Each released command, flag and argument is still taken as it was."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent


def parse(text):
    """The words of each parameter. A later release may give one a second line."""
    parameters = {}
    for line in text.splitlines():
        name, words = line.split(":", 1)
        parameters.setdefault(name, set()).update(words.split())
    return parameters


RELEASED = parse((HERE / "commands.txt").read_text())


@pytest.fixture(scope="module")
def today():
    argv = [sys.executable, HERE / "describe_commands.py"]
    return parse(subprocess.run(argv, stdout=subprocess.PIPE, text=True, check=True, timeout=120).stdout)


def test_no_flag_or_argument_is_lost(today):
    assert [name for name in RELEASED if name not in today] == []
    lost = {name: words - {"required"} - today[name] for name, words in RELEASED.items()}
    assert {name: words for name, words in lost.items() if words} == {}


def test_no_released_command_requires_more(today):
    def command(name):
        return name.rpartition(" ")[0]

    commands = set(map(command, RELEASED))
    required = [name for name, words in today.items() if "required" in words and command(name) in commands]
    # A new spelling of a required flag lists the released one among its words.
    spellings = {name: {name, *(f"{command(name)} {word}" for word in today[name])} for name in required}
    assert [name for name in required if not spellings[name] & RELEASED.keys()] == []


def test_the_version_is_printed(tcprof):
    done = tcprof("--version")
    assert done.status == 0 and re.fullmatch(r"tcprof \d+\.\d+\S*\n", done.stdout)


def test_debug_may_follow_the_command(tcprof):
    assert tcprof("diff-jit", "v5.9", "--debug", "v5.10", "--json").json["identical"] is False
