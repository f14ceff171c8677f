"""A machine's devices, addresses, routes and neighbours, as a script that makes them again in a guest."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from tcprof_bpf.objects import names
from tcprof_kernels.machine import Machine

#: One object of what `ip -json` prints.
Row = dict[str, Any]

_TIMEOUT_S = 600
#: A name that is one word both to a shell and to `ip -batch`.
_PLAIN_NAME = re.compile(r"[\w.@+-]+", re.ASCII)
_FORWARDING = re.compile(r"^(/proc/sys/net/ipv[46]/conf/([^/]+)/forwarding):1$", re.MULTILINE)
_READ_FORWARDING = "grep -s -H . /proc/sys/net/ipv[46]/conf/*/forwarding"
_RESOLVED = {"PERMANENT", "REACHABLE", "STALE", "DELAY", "PROBE"}
#: By priority and table: local, main and default. IPv6 lacks the last.
_DEFAULT_RULES = {(0, "255"), (32766, "254"), (32767, "253")}
#: The kernel's types of route, and the protocol of those that it adds itself.
_KINDS = ("local", "broadcast", "anycast", "multicast", "blackhole", "unreachable", "prohibit", "throw")
_TYPES = {str(number): name for number, name in enumerate(_KINDS, 2)}
_BY_KERNEL = "2"
_RULE_WORDS = {"priority", "iif", "oif", "table", "tos", "ipproto", "sport", "dport", "goto"}
_RULE_PARTS = {"src", "srclen", "dst", "dstlen", "fwmark", "fwmask", "action", "protocol"}
_HEADING = """\
#!/bin/sh
# The network of the snapshot's machine. Each device is a dummy with the real one's index and address.
"""


@dataclass
class Network:
    script: str = ""
    devices: dict[int, Row] = field(default_factory=dict)
    routes: int = 0
    neighbours: int = 0
    warnings: list[str] = field(default_factory=list)


def read(machine: Machine) -> Network:
    """Read the network namespace that the machine's jobs run in. The machine needs the tool `ip`."""

    def ask(*words: str) -> list[Row]:
        done = machine.run(["ip", "-json", *words], timeout=_TIMEOUT_S)
        # A kernel may be without IPv6, or without rules.
        return (
            []
            if done.status and {"-6", "rule"}.intersection(words)
            else json.loads(done.check().text or "[]")
        )

    network, lacking = Network(), []
    for device in ask("address"):
        if _PLAIN_NAME.fullmatch(device.get("ifname", "")):
            network.devices[device["ifindex"]] = device
        elif device:
            lacking.append(f"the device {device.get('ifname')} with its routes")
    known = {device["ifname"] for device in network.devices.values()}
    lines = [line for device in network.devices.values() for line in _device(device)]
    for family in ("-4", "-6"):
        anywhere = "0.0.0.0/0" if family == "-4" else "::/0"
        # A guest lacks the files that name tables and protocols, so they are read as numbers.
        listed, rules = ask(family, "-N", "route", "show", "table", "all"), ask(family, "-N", "rule")
        routes = [row for row in listed if _is_own_route(row, known)]
        # A gateway must be in reach before a route can go through it.
        routes.sort(key=lambda row: bool(row.keys() & {"gateway", "via", "nexthops"}))
        lacking += [f"the encapsulation of the route to {row['dst']}" for row in routes if "encap" in row]
        lines += [_route(row, anywhere) for row in routes]
        network.routes += len(routes)
        if rules and not any(rule.get("priority") == 0 for rule in rules):
            lines.append(f"rule delete from {anywhere} priority 0")
        for rule in rules:
            if rule.keys() - _RULE_WORDS - _RULE_PARTS:
                lacking.append(f"the routing rule {rule.get('priority')}")
            elif (rule.get("priority"), rule.get("table")) not in _DEFAULT_RULES:
                lines.append(_rule(rule, anywhere))
    for row in ask("neighbour"):
        if row.get("dev") in known and "lladdr" in row and _RESOLVED.intersection(row.get("state", ())):
            lines.append(
                f"neighbour replace {row['dst']} lladdr {row['lladdr']} dev {row['dev']} nud permanent"
            )
            network.neighbours += 1
    forwarding = _FORWARDING.findall(machine.run(["sh", "-c", _READ_FORWARDING], timeout=_TIMEOUT_S).text)
    sysctls = [f"echo 1 >{path}\n" for path, device in forwarding if device in known]
    batch = "".join(f"{line}\n" for line in lines)
    network.script = f"{_HEADING}ip -batch - <<'END'\n{batch}END\n{''.join(sysctls)}"
    if lacking:
        network.warnings.append(f"The guest's network lacks {names.listed(lacking, 8)}.")
    return network


def _device(device: Row) -> Iterator[str]:
    name = device["ifname"]
    if "LOOPBACK" in device["flags"]:
        yield f"link set dev lo name {name}" if name != "lo" else "link set dev lo up"
    else:
        address = f" address {device['address']}" if device.get("link_type") == "ether" else ""
        yield f"link add name {name} index {device['ifindex']}{address} mtu {device['mtu']} type dummy"
        if "UP" in device["flags"]:
            yield f"link set dev {name} arp on up"
    for row in device.get("addr_info", ()):
        if row.get("local") in (None, "127.0.0.1", "::1"):
            continue
        peer = f" peer {row['address']}" if "address" in row else ""
        flags = " nodad" * (row["family"] == "inet6") + " noprefixroute" * ("noprefixroute" in row)
        yield f"address replace {row['local']}{peer}/{row['prefixlen']} dev {name}{flags}"


def _is_own_route(route: Row, devices: set[str]) -> bool:
    """Whether a route is to be added. The kernel adds those of its own again, along with the addresses."""
    hops = route.get("nexthops", [route])
    is_of_address = route.get("protocol") == _BY_KERNEL and not route.keys() & {"gateway", "nexthops"}
    return not is_of_address and all(hop.get("dev", "lo") in {*devices, "lo"} for hop in hops)


def _hop(hop: Row) -> str:
    words = [f"via {hop['gateway']}"] if "gateway" in hop else []
    words += [f"via {hop['via']['family']} {hop['via']['host']}"] if "via" in hop else []
    words += [f"{key} {hop[key]}" for key in ("dev", "weight") if key in hop]
    return " ".join(words + ["onlink"] * ("onlink" in hop.get("flags", ())))


def _route(route: Row, anywhere: str) -> str:
    kind = _TYPES.get(route.get("type", ""), route.get("type", ""))
    words = ["route replace", kind, anywhere if route["dst"] == "default" else route["dst"]]
    words += [f"{key} {route[key]}" for key in ("from", "tos", "table", "metric", "scope") if key in route]
    words += [f"src {route['prefsrc']}"] if "prefsrc" in route else []
    words += [f"mtu {metrics['mtu']}" for metrics in route.get("metrics", ()) if "mtu" in metrics]
    words += [f"nexthop {_hop(hop)}" for hop in route["nexthops"]] if "nexthops" in route else [_hop(route)]
    return " ".join(filter(None, words))


def _rule(rule: Row, anywhere: str) -> str:
    words = ["rule add"]
    for word, key in (("from", "src"), ("to", "dst")):
        # In a batch, only an address tells a rule's family.
        address = anywhere if rule.get(key, "all") == "all" else rule[key]
        words.append(f"{word} {address}" + (f"/{rule[f'{key}len']}" if f"{key}len" in rule else ""))
    words += [f"{key} {value}".replace("ipproto-", "") for key, value in rule.items() if key in _RULE_WORDS]
    if "fwmark" in rule:
        words.append(f"fwmark {rule['fwmark']}/{rule.get('fwmask', '0xffffffff')}")
    action = str(rule.get("action", ""))
    return " ".join([*words, _TYPES.get(action, action)]).strip()
