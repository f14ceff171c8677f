"""`ansible:` KERNELs, read by the real ansible-inventory and reached through a real sshd on loopback."""

import getpass
import json

import pytest

from tcprof_core.errors import BadInput, CannotMeasure
from tcprof_kernels.machine import Needs
from tcprof_kernels.spec import expand, open_kernel

QUICK = ("--depths", "0,8", "--budget", "0.2")


def write_inventory(folder, sshd, third_port):
    """Everything that the login needs is in the inventory: ssh itself is given no config."""
    (folder / "hosts.ini").write_text(
        f"[lab]\nlab[1:2] ansible_port={sshd.port}\n[spare]\nlab3 ansible_port={third_port}\n"
        "[spare:vars]\nansible_become=yes\n"
        f"[all:vars]\nansible_host=127.0.0.1\nansible_user={getpass.getuser()}\n"
        f"ansible_ssh_private_key_file={sshd.folder}/user\n"
        f"ansible_ssh_common_args='-F none -o UserKnownHostsFile={sshd.folder}/known_hosts'\n"
    )


def test_a_host_that_is_down_loses_nothing_and_is_measured_later(root, tcprof, sshd, tmp_path):
    def run(*arguments):
        return tcprof("run", *arguments, cwd=tmp_path, env={"TCPROF_SSH": "ssh"})

    command = ("ansible:hosts.ini", *QUICK, "-o", "fleet.json", "--plot", "fleet.svg")
    write_inventory(tmp_path, sshd, sshd.closed_port)
    first = run(*command)
    assert first.status == 125
    rows = [line.split() for line in first.stdout.splitlines() if " lab" in line]
    assert first.stdout.count("ns per call") == 1 and rows[2] == ["failed", "lab3"]
    assert [row[row.index("direct") - 1] for row in rows[:2]] == ["lab1", "lab2"]
    assert "lab3 failed: cannot connect" in first.stderr and "Connection refused" in first.stderr
    assert ", lab2" in (tmp_path / "fleet.svg").read_text()
    before = run("fleet.json", "--json").json
    assert not before["complete"] and [each["host"] for each in before["failures"]] == ["lab3"]

    write_inventory(tmp_path, sshd, sshd.port)
    after = run(*command, "--json").json
    assert after["complete"] and "failures" not in after
    assert [each["host"] for each in after["results"]] == ["lab1", "lab2", "lab3"]
    assert [each["depths"] for each in after["results"][:2]] == [each["depths"] for each in before["results"]]
    assert ", lab3" in (tmp_path / "fleet.svg").read_text()
    assert not list(sshd.tmp.iterdir())


def test_when_every_host_fails_each_reason_is_given(tcprof, sshd, tmp_path):
    (tmp_path / "hosts.ini").write_text(
        f"down ansible_host=127.0.0.1 ansible_port={sshd.closed_port}\nwindows ansible_connection=winrm\n"
    )
    done = tcprof("run", "ansible:hosts.ini", cwd=tmp_path)
    assert done.status == 125
    assert "cannot connect to ansible:hosts.ini:down" in done.stderr and "reached by winrm" in done.stderr


@pytest.fixture
def inventory(tmp_path, monkeypatch):
    """Only read, never connected to. Its name holds a colon, as patterns do."""
    hosts = {
        "a": {"ansible_host": "a.example", "ansible_user": "ann", "ansible_become": False},
        "b": {"ansible_become_method": "doas"},
        "c": {"ansible_user": "{{ lookup('env', 'USER') }}"},
        "here": {"ansible_connection": "local"},
    }
    (tmp_path / "my:lab.json").write_text(json.dumps({"web": {"hosts": hosts}, "db": {"hosts": {"d": None}}}))
    (tmp_path / "group_vars").mkdir()
    (tmp_path / "group_vars/web.yml").write_text("ansible_port: 2222\n")
    (tmp_path / "ansible.cfg").write_text(
        "[defaults]\nremote_user=deploy\nforks=2\n[privilege_escalation]\nbecome=true\n"
        "[ssh_connection]\nssh_args=-J jump\n"
    )
    monkeypatch.setenv("ANSIBLE_CONFIG", str(tmp_path / "ansible.cfg"))
    return f"ansible:{tmp_path}/my:lab.json"


def test_logins_come_from_variables_and_then_from_the_configuration(inventory):
    specs = expand(["host", f"{inventory}:all:!db"])
    assert specs == ["host", *(f"{inventory}:{name}" for name in ("a", "b", "c", "here"))]
    a, b, templated, here = map(open_kernel, specs[1:])
    assert (a.destination, a.become) == (["-J", "jump", "-l", "ann", "-p", "2222", "a.example"], [])
    assert b.destination == ["-J", "jump", "-l", "deploy", "-p", "2222", "b"]
    assert b.become == ["doas", "-n", "-u", "root"] and b.member.forks == 2
    assert here.is_host and here.label == specs[-1]
    with pytest.raises(CannotMeasure, match="ansible_user of c is a template"), templated.start(Needs()):
        pass


def test_bad_inventories_and_patterns_are_named(inventory, tmp_path):
    (tmp_path / "broken.ini").write_text("[web\nlab1 ansible_port\n")
    for spec, reason in [
        (f"ansible:{tmp_path}/missing.ini:web", "there is no inventory .*missing.ini"),
        (f"ansible:{tmp_path}/broken.ini", "ansible-inventory cannot read"),
        (f"{inventory}:wbe", "no host of .* matches wbe"),
        (inventory, "stands for 5 hosts, where one kernel is expected"),
    ]:
        with pytest.raises(BadInput, match=reason):
            open_kernel(spec)


@pytest.mark.system
def test_names_that_a_plugin_marks_unsafe_are_plain_text(tmp_path, monkeypatch):
    """ansible-core 2.15 and 2.18 print this for a host that an inventory plugin has named."""
    listed = {
        "_meta": {"hostvars": {"web1": {"ansible_connection": {"__ansible_unsafe": "local"}}}},
        "all": {"children": ["web"]},
        "web": {"hosts": [{"__ansible_unsafe": "web1"}]},
    }
    (tool := tmp_path / "ansible-inventory").write_text(f"#!/bin/sh\necho '{json.dumps(listed)}'\n")
    tool.chmod(0o755)
    monkeypatch.setenv("TCPROF_ANSIBLE_INVENTORY", str(tool))
    assert expand([f"ansible:{tmp_path}"]) == [f"ansible:{tmp_path}:web1"]
    assert open_kernel(f"ansible:{tmp_path}:web1").is_host
