"""The guest's world: the script of --prepare, and the modules that an object needs."""

import json
from contextlib import nullcontext

import pytest

from tcprof import api, main
from tcprof.engine import resolve
from tcprof_bpf.objects import path
from tcprof_bpf.objects.compose import from_object
from tcprof_bpf.runner import client as runner
from tcprof_core.errors import BadInput
from tcprof_kernels.guest.boot import Guest
from tcprof_kernels.machine import GuestScript, World
from testkit.paths import PROGRAMS
from testkit.samples import compiled

GUEST = "debian:bookworm"
SCRIPT = PROGRAMS / "network.sh"
XDP_DROP, XDP_PASS, XDP_TX, XDP_REDIRECT = range(1, 5)


def workload(entry, *flags, **options):
    return from_object(api.ObjectChoice(compiled("network", *flags), entry, **options))


@pytest.fixture(scope="module")
def prepared():
    """A guest in which network.sh has run, and what `route` returned before that."""
    kernel, needs = resolve.runnable(GUEST), runner.needs([workload("route", prepare=SCRIPT)])
    with kernel._start(needs) as machine:
        before = returned(machine, workload("route"))
        kernel.furnish(machine, needs.world)
        yield kernel, machine, before


def returned(machine, chosen):
    machine.put(chosen.files)
    return path.settle(machine, chosen, "run").returned


@pytest.mark.guest
def test_a_script_makes_routes_devices_and_sockets_that_outlive_it(prepared, tmp_path):
    _, machine, before = prepared
    assert (before, returned(machine, workload("route"))) == (XDP_PASS, XDP_TX)
    assert returned(machine, workload("sockets", context={"ifindex": 7})) == 1 + 2 + 4
    assert machine.run(["cat", "/sys/class/net/out0/address"], timeout=60).text == "02:74:63:00:00:07\n"
    (tmp_path / "ports.json").write_text('[{"key": 0, "value": 8}]')
    state = {"maps": {"ports": tmp_path / "ports.json"}, "context": {"ingress_ifindex": 7}}
    assert returned(machine, workload("redirect", **state)) == XDP_REDIRECT


@pytest.mark.guest
def test_a_batch_keeps_its_neighbours_and_a_device_may_take_no_address(prepared):
    kernel, machine, _ = prepared
    batch = "link add b0 type veth\nlink set b0 up\nneighbour add 10.9.0.1 lladdr 02:00:00:00:00:09 dev b0"
    script = f"ip link add ifb7 type ifb\nip -batch - <<END\n{batch}\nEND\n"
    kernel.furnish(machine, World(scripts=[GuestScript("it", script)]))
    listed = machine.run(["ip", "neighbour", "show", "dev", "b0"], timeout=60).text
    assert listed.split() == ["10.9.0.1", "lladdr", "02:00:00:00:00:09", "PERMANENT"]


@pytest.mark.guest
def test_the_modules_that_hold_a_kfunc_or_a_type_are_loaded_and_no_others(prepared):
    kernel, machine, _ = prepared

    def loaded():
        return {
            line.split()[0] for line in machine.run(["cat", "/proc/modules"], timeout=60).text.splitlines()
        }

    before, tracked = loaded(), workload("tracked", "-DMODULES")
    with pytest.raises(BadInput, match=r"neither this kernel nor a loaded module has .*bpf_xdp_ct_lookup"):
        returned(machine, tracked)
    kernel.furnish(machine, runner.needs([tracked]).world)
    assert {name for name in loaded() - before if "crc32" not in name and "defrag" not in name} == {
        "nf_conntrack",
        "overlay",
    }
    assert returned(machine, tracked) == XDP_DROP
    assert returned(machine, workload("typed", "-DMODULES")) == 8


@pytest.mark.guest
@pytest.mark.parametrize(
    ("command", "status", "output", "remedy"),
    [
        (
            "ip link add x0 type nonesuch",
            2,
            "Unknown device type",
            "No module was found for rtnl-link-nonesuch",
        ),
        ("modprobe 'a$(b)'", 1, "no module a$(b)", "No module was found for a$(b)"),
        ("listen tcp 0.0.0.0 80", 1, "Address already in use", "sh -e"),
        ("ip\N{NO-BREAK SPACE}link", 127, "not found", "no-break spaces"),
        ("modprobe veth; modprobe veth a=1", 1, "veth is loaded already", "sh -e"),
        ("modprobe -r veth", 1, "cannot be removed", "sh -e"),
        ("listen sctp", 1, "usage: listen tcp|udp ADDRESS PORT", "sh -e"),
    ],
)
def test_a_script_stops_the_run_at_its_first_failure_with_its_output(
    prepared, command, status, output, remedy
):
    kernel, machine, _ = prepared
    script = GuestScript("it", f"echo before\n{command}\necho after\n")
    with pytest.raises(BadInput, match=f"it failed in the guest, with status {status}") as caught:
        kernel.furnish(machine, World(scripts=[script]))
    error = caught.value
    assert "before" in error.detail and output in error.detail and "after" not in error.detail
    assert remedy in error.remedy


@pytest.mark.guest
def test_a_command_runs_the_script_of_a_setup_file_before_it_loads(prepared, monkeypatch, tmp_path, capsys):
    _, machine, _ = prepared

    def start(self, needs):
        machine.put({name: file for name, file in needs.files.items() if name != runner.NAME})
        return nullcontext(machine)

    monkeypatch.setattr(Guest, "_start", start)
    (tmp_path / "dns.sh").write_bytes(b"\xef\xbb\xbfip link add eth9 index 9 type dummy\r\n")
    setup = tmp_path / "setup.toml"
    setup.write_text(f'object = "{compiled("network")}"\nentry = "sockets"\nprepare = "dns.sh"\n')
    options = ["--setup", str(setup), "--context", "ifindex=9", "--budget", "0.1", "--json"]
    assert main.execute(["run", GUEST, *options]) == 0
    assert json.loads(capsys.readouterr().out)["results"][0]["returned"] == 1 + 2


@pytest.mark.system
@pytest.mark.parametrize("command", ["run", "flame", "dump-jit", "audit"])
def test_a_script_never_runs_on_the_host(command, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "touch.sh").write_text(f"touch {tmp_path}/ran\n")
    network = str(compiled("network"))
    words = ["audit", network] if command == "audit" else [command, "host", "--object", network]
    assert main.execute([*words, "--entry", "route", "--prepare", "touch.sh"]) == 2
    assert "runs only in a guest" in " ".join(capsys.readouterr().err.split())
    assert not (tmp_path / "ran").exists()


@pytest.mark.system
def test_a_script_is_refused_before_ssh_connects(monkeypatch):
    kernel = resolve.runnable("ssh://localhost")
    monkeypatch.setattr(kernel, "_start", lambda needs: pytest.fail("it connected"))
    needs = runner.needs([workload("route", prepare=SCRIPT)])
    with pytest.raises(BadInput, match="ssh://localhost is a real machine"), kernel.start(needs):
        pass
