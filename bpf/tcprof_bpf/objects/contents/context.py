"""`--context FIELD=VALUE`: the context that a test run starts with."""

from collections.abc import Mapping

from tcprof_bpf.bytecode.btf import Btf, BtfKind, Type
from tcprof_bpf.objects import names
from tcprof_bpf.objects.contents.values import VariablePart, unsigned
from tcprof_core.errors import BadInput

# The offset, size and count of each field that a test run takes. The kernel refuses a context in which
# any other is set: see convert___skb_to_skb() and xdp_convert_md_to_buff() in net/bpf/test_run.c.
_SK_BUFF = {
    "mark": (8, 4, 1),
    "priority": (32, 4, 1),
    "ingress_ifindex": (36, 4, 1),
    "ifindex": (40, 4, 1),
    "cb": (48, 4, 5),
    "tstamp": (152, 8, 1),
    "wire_len": (160, 4, 1),
    "gso_segs": (164, 4, 1),
    "gso_size": (176, 4, 1),
    "hwtstamp": (184, 8, 1),
}
_XDP_MD = {"ingress_ifindex": (12, 4, 1), "rx_queue_index": (16, 4, 1)}
_SK_BUFF_TYPES = ("sched_cls", "sched_act", "socket_filter", "cgroup_skb", "lwt_in", "lwt_out", "lwt_xmit")
_CONTEXTS = {"xdp": (24, _XDP_MD), **dict.fromkeys(_SK_BUFF_TYPES, (192, _SK_BUFF))}


def encode(given: Mapping[str, str], entry: str, program_type: str) -> bytes | None:
    if not given:
        return None
    if program_type not in _CONTEXTS:
        raise BadInput(
            f"--context does not apply to {entry}, whose type is {program_type}",
            f"It is for the types that take packets: {', '.join(_CONTEXTS)}.",
        )
    size, fields = _CONTEXTS[program_type]
    data, btf = bytearray(size), Btf()
    for name, text in given.items():
        field, bracket, rest = name.partition("[")
        names.check_name("settable field", field, fields, f"the context of {entry} ({program_type})")
        offset, width, count = fields[field]
        type_id = unsigned(btf, width)
        if count > 1:
            type_id = btf.add(Type(BtfKind.ARRAY, type=type_id, count=count))
        VariablePart(btf, type_id, field, 8 * offset).follow(bracket + rest).assign(data, text)
    return bytes(data)
