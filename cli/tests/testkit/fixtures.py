"""Fixtures for the tests of whole commands."""

import json
import os
import shutil
from contextlib import contextmanager, nullcontext
from pathlib import Path
from types import SimpleNamespace

import pytest

from tcprof import main
from tcprof.engine import flame, resolve
from tcprof_bpf.runner import client as runner
from tcprof_bpf.runner import requests

GUEST = "debian:bookworm"
KEEP_BUSY = Path(__file__).with_name("keep_busy.sh")


@pytest.fixture(scope="session")
def keep_busy():
    """`with keep_busy(machine, script) as process:` leaves the runner at a script that opens "loaded"."""

    @contextmanager
    def running(machine, script):
        machine.put({"busy": requests.encode(script), KEEP_BUSY.name: KEEP_BUSY})
        process = machine.run(["sh", KEEP_BUSY.name], timeout=120).check().text.strip()
        try:
            yield process
        finally:
            machine.run(["sh", "-c", f"kill -KILL {process} && rm loaded"], timeout=60).check()

    return running


@pytest.fixture(scope="session")
def browser(tmp_path_factory):
    """Headless Chromium. `browser.get_log("browser")` gives what its console has shown since last asked."""
    from selenium import webdriver

    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and driver):
        pytest.skip("no browser: sudo apt install chromium chromium-driver")
    options = webdriver.ChromeOptions()
    # Given both paths, Selenium downloads nothing.
    options.binary_location = chromium
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-dev-shm-usage",
        "--disable-background-networking",
        "--disable-component-update",
        "--host-resolver-rules=MAP * ~NOTFOUND",
        "--window-size=1200,900",
        f"--user-data-dir={tmp_path_factory.mktemp('chromium')}",
    ]
    if os.geteuid() == 0:
        flags.append("--no-sandbox")  # Chromium does not start as root without it.
    for flag in flags:
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as session:
        yield session


@pytest.fixture(scope="module")
def guest():
    """One boot for all of a module's tests. Only there may they sample every CPU, or harden the JIT."""
    with resolve.runnable(GUEST).start(flame.watch_needs()) as machine:
        yield machine


@pytest.fixture
def audit_in_guest(guest, monkeypatch, capsys):
    def start(needs):
        guest.put({name: file for name, file in needs.files.items() if name != runner.NAME})
        guest.facts = guest.describe()
        return nullcontext(guest)

    def run(*arguments):
        assert main.execute(["audit", *map(str, arguments), "--kernel", GUEST, "--no-cost", "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    monkeypatch.setattr(resolve, "kernel_or_none", lambda spec, access: SimpleNamespace(start=start))
    return run
