"""Users' address lists and captures, as the commands read them.

What a command would say of the file, such as the lines that it left out, is a `UserWarning`.
"""

import warnings
from ipaddress import IPv4Network
from pathlib import Path

from tcprof_bpf.capture import ONE_BUFFER, PacketCapture
from tcprof_profile.rig import cidr_file


def read_cidrs(path: Path | str) -> list[IPv4Network]:
    """The distinct IPv4 networks of an address list, in its order, as `egress --cidr-file` reads them."""
    listed, notes = cidr_file.read(Path(path))
    for note in notes:
        warnings.warn(note, stacklevel=3)
    return [IPv4Network(line) for line in listed.text.decode().split()]


def read_packets(path: Path | str, *, longest: int = ONE_BUFFER) -> list[bytes]:
    """Each Ethernet frame of up to `longest` bytes in a capture, as `--pcap` reads them. VLAN tags stay."""
    capture = PacketCapture(Path(path), longest)
    frames = [frame for _, frame in capture.frames()]
    for note in capture.notes():
        warnings.warn(f"{path}: {note}", stacklevel=3)
    return frames
