"""Write the tail-call graph of an audit in Graphviz's DOT language."""

from collections.abc import Iterator

from tcprof_jit.record.audit import Audit, AuditedSite, Target

_INDIRECT = 'color="#d55e00", fontcolor="#d55e00", style=dashed'


def slot_name(target: Target) -> str:
    return f"{target.map}[{'?' if target.index is None else target.index}]"


def open_maps(audit: Audit) -> list[str]:
    """Name the prog arrays of which some site may use any slot."""
    names = (target.map for site in audit.indirect for target in site.targets if target.index is None)
    return list(dict.fromkeys(names))


def dot(audit: Audit) -> str:
    """Write the graph. To keep edges few, an unknown key leads to its map, and the map to its programs."""
    shares = {spent.program: f"\n{spent.share:.1%} of the time" for spent in audit.time}
    maps = open_maps(audit)
    lines = [
        "rankdir=LR",
        'node [shape=box, style=rounded, fontname="sans"]',
        'edge [fontname="sans", fontsize=10]',
    ]
    lines += [f"{_quoted(name)} [label={_quoted(name + shares.get(name, ''))}]" for name in audit.programs]
    lines += [f"{_map_node(name)} [label={_quoted(name)}, shape=cylinder, style=solid]" for name in maps]
    lines += [line for site in audit.sites for line in _edges(site)]
    lines += [
        f"{_map_node(slot.map)} -> {_quoted(slot.program)} [label={slot.index}, {_INDIRECT}]"
        for slot in audit.slots
        if slot.map in maps
    ]
    return "digraph tail_calls {\n" + "".join(f"  {line};\n" for line in lines) + "}\n"


def _edges(site: AuditedSite) -> Iterator[str]:
    for target in site.targets:
        label = "\n".join([slot_name(target), *([site.source.place] if site.source else [])])
        if target.program:
            node = _quoted(target.program)
        elif target.index is None and not site.direct:
            node = _map_node(target.map)
        else:
            node = _quoted(f"empty {slot_name(target)}")
            yield f'{node} [label="empty", shape=plaintext, fontcolor="#777777"]'
        style = "" if site.direct else f", {_INDIRECT}"
        yield f"{_quoted(site.program)} -> {node} [label={_quoted(label)}{style}]"


def _map_node(name: str) -> str:
    return _quoted(f"map {name}")


def _quoted(text: str) -> str:
    plain = "".join(char if char.isprintable() or char == "\n" else "?" for char in text)
    return '"' + plain.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'
