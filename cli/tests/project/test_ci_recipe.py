"""The workflow in the manual, with each shell step run as it is printed."""

import os
import re
import shutil

import pytest
import yaml

from tcprof_bpf import build
from tcprof_core import tools
from testkit.paths import ELSEWHERE, ROOT

pytestmark = pytest.mark.guest


def check_out(folder):
    """Copy the example, as actions/checkout would a project that has tcprof as a submodule."""
    shutil.copytree(build.PROGRAMS / "balancer", folder, dirs_exist_ok=True)


def test_the_workflow_fails_a_pull_request_that_adds_a_lock(tmp_path):
    (text,) = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/your-programs.md").read_text(), re.DOTALL)
    (job,) = yaml.safe_load(text)["jobs"].values()
    work, summary = tmp_path / "work", tmp_path / "summary.md"
    for step in job["steps"]:
        if "uses" in step:
            check_out(work / step["with"].get("path", ""))
    ignored = shutil.ignore_patterns(".*", "build", "tests", "*.egg-info", "__pycache__")
    shutil.copytree(ROOT, work / "tcprof", ignore=ignored)
    source = work / "balancer.bpf.c"
    changed, count = re.subn(r"\+\+\*packets;", "__sync_fetch_and_add(packets, 1);", source.read_text())
    assert count == 1
    source.write_text(changed)
    (tmp_path / "apt-get").symlink_to(ELSEWHERE / "apt-get.sh")
    environment = {
        "PATH": f"{tmp_path}:{os.environ['PATH']}",
        "REAL_APT_GET": str(tools.require("apt-get", "check the workflow's packages")),
        "GITHUB_STEP_SUMMARY": str(summary),
        "PIP_NO_COMPILE": "1",
    }

    *setting_up, gate = (step["run"] for step in job["steps"] if "run" in step)
    for script in setting_up:
        tools.run(["sh", "-e", "-c", script], timeout=900, cwd=work, env=environment).check()
    done = tools.run(["sh", "-e", "-c", gate], timeout=900, cwd=work, env=environment)

    assert done.status == 1, done.stderr.decode()
    assert summary.read_text().startswith("### tcprof: regression")
    assert "adds a locked instruction to a packet's path" in summary.read_text()
