"""The command's frame, and the ways to install it."""

import sys
import zipfile
from pathlib import Path

import pytest

import tcprof as package
from tcprof import main
from tcprof_core import tools
from testkit.paths import ROOT


def test_version(tcprof):
    assert tcprof("--version").stdout == f"tcprof {package.__version__}\n"


def test_help_groups_the_commands_by_question(capsys):
    assert main.execute(["--help"]) == 0
    sections = [section.splitlines() for section in capsys.readouterr().out.split("\n\n")]
    listed = {
        title: [row.split()[0] for row in rows if row[2] != " "]
        for title, *rows in sections
        if title.endswith("?")
    }
    assert listed == {question: list(names) for question, names in main.QUESTIONS.items()}
    assert listed["What code does the JIT emit?"] == ["diff-jit", "dump-jit", "audit"]


@pytest.mark.parametrize("command", main.COMMANDS)
def test_help_has_an_example(command, capsys):
    assert main.execute([command, "--help"]) == 0
    assert f"tcprof {command}" in capsys.readouterr().out.partition("Example")[2]


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("tcprof d", {"diff-jit", "dump-jit", "doctor"}),
        ("tcprof diff-jit v5.9 v5.1", {"v5.10", "v5.10-noretpoline"}),
    ],
)
def test_shell_completion(tcprof, words, expected):
    env = {"_TCPROF_COMPLETE": "complete_bash", "COMP_WORDS": words, "COMP_CWORD": str(words.count(" "))}
    assert set(tcprof(env=env).stdout.split()) == expected


def test_a_crash_is_one_message_unless_debug_is_asked_for(monkeypatch, capsys):
    monkeypatch.setattr("tcprof_jit.image.shipped.load", lambda name: 1 / 0)
    assert main.execute(["dump-jit", "v5.9"]) == main.INTERNAL_ERROR
    assert "Traceback" not in capsys.readouterr().err
    main.execute(["dump-jit", "v5.9", "--debug"])
    assert "Traceback" in capsys.readouterr().err


@pytest.mark.system
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_the_main_job_from_another_folder(tmp_path, source):
    pip = [sys.executable, "-m", "pip", "--quiet"]
    what = f"git+file://{ROOT}"
    if source == "wheel":
        tools.run([*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT], timeout=300).check()
        (what,) = tmp_path.glob("*.whl")
        sources = {
            str(path.relative_to(top.parent)) for top in ROOT.glob("*/tcprof*/") for path in top.rglob("*.*")
        }
        assert {name for name in sources if "__pycache__" not in name} <= set(
            zipfile.ZipFile(what).namelist()
        )
    site = tmp_path / "site"
    tools.run([*pip, "install", "--no-deps", "--target", site, what], timeout=300).check()

    # With -S, the .pth file of the editable install is not read, and the checkout is out of reach.
    libraries = Path(pytest.__file__).parents[1]
    command = [sys.executable, "-S", site / "bin" / "tcprof", "diff-jit", "v5.9", "v5.10"]
    result = tools.run(command, timeout=60, cwd=tmp_path, env={"PYTHONPATH": f"{site}:{libraries}"})
    assert "8 -> 11 instructions" in result.check().text
