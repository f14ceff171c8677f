"""The rule on skips, the choice of the quick tests, and the lanes. Fixtures are in cli/tests/testkit."""

import os
import signal

import pytest
from hypothesis import settings

from tcprof_core import tools

pytest_plugins = ["testkit.browser", "testkit.commands", "testkit.machines", "testkit.samples"]

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

# The suite boots more kinds of guest than the cache holds by default.
os.environ.setdefault("TCPROF_SAVED_GUESTS_MIB", "4096")

ALLOWED_SKIP = "no hardware counters"
#: `--quick` leaves out a test that has one of these markers, or that depends on one of these fixtures.
SYSTEM_MARKERS = {"guest", "system"}
SYSTEM_FIXTURES = {
    "bookworm",
    "browser",
    "build_deb",
    "counters",
    "guest",
    "investigation",
    "kernel_package",
    "own_object",
    "perf_data",
    "root",
    "sshd",
}


def pytest_addoption(parser):
    parser.addoption("--update-golden", action="store_true", help="rewrite the expected screens")
    parser.addoption("--quick", action="store_true", help="only tests that need no guest, root or package")


def needs_the_system(item):
    markers = {marker.name for marker in item.iter_markers()}
    return bool(markers & SYSTEM_MARKERS or SYSTEM_FIXTURES.intersection(item.fixturenames))


def lane(item):
    """Name the group of tests that pytest-xdist runs in one process, one after another.

    Tests that use the host's kernel take turns. The others go by file, so that they share its boots.
    """
    file = item.nodeid.partition("::")[0]
    if item.get_closest_marker("guest"):
        return f"guest-{file}"
    return "host" if needs_the_system(item) else file


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        item.add_marker(pytest.mark.xdist_group(lane(item)))
    if hasattr(config, "workerinput"):
        # The long lanes start first, and whichever process is free takes on the rest.
        items.sort(key=lambda item: {"host": 0, "guest": 1}.get(lane(item).partition("-")[0], 2))
    if config.getoption("--quick"):
        config.hook.pytest_deselected(items=[item for item in items if needs_the_system(item)])
        items[:] = [item for item in items if not needs_the_system(item)]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """In CI, a skip for any reason but missing counters is a failure."""
    report = yield
    if os.environ.get("CI") and report.skipped and ALLOWED_SKIP not in str(report.longrepr):
        report.outcome = "failed"
        report.longrepr = f"CI allows no such skip: {report.longrepr}"
    return report


@pytest.fixture(scope="session", autouse=True)
def sigint_is_reset_in_children():
    """A suite that starts in the background ignores SIGINT, and so would the children that tests interrupt.

    exec keeps an ignored signal ignored, but resets a caught one. So the suite catches it and does nothing.
    """
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        signal.signal(signal.SIGINT, lambda number, frame: None)


@pytest.fixture(scope="session", autouse=True)
def quick_tests_use_no_tool(pytestconfig):
    """Under `--quick`, a test that looks for an outside tool is skipped there, marked or not."""
    with pytest.MonkeyPatch.context() as patch:
        if pytestconfig.getoption("--quick"):
            patch.setattr(tools, "find", lambda name: pytest.skip(f"not a quick test: it needs {name}"))
        yield


@pytest.fixture(scope="session")
def counters():
    result = tools.run([tools.require("perf", "count"), "stat", "-x,", "-e", "cycles", "true"], timeout=30)
    if not result.stderr[:1].isdigit():
        pytest.skip(ALLOWED_SKIP)
