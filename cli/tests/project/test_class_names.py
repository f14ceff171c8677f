"""A class name means one thing in the whole source."""

import re
from collections import defaultdict

from testkit.paths import ROOT


def test_a_class_name_is_used_once():
    homes = defaultdict(list)
    for path in ROOT.glob("*/tcprof*/**/*.py"):
        for name in re.findall(r"^ *class (\w+)[(:]", path.read_text(), re.MULTILINE):
            homes[name].append(str(path.relative_to(ROOT)))
    assert homes["Hazard"] == ["jit-dump/tcprof_jit/hazards/hazard.py"]
    assert {name: paths for name, paths in homes.items() if len(paths) > 1} == {}
