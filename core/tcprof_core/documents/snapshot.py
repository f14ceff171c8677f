"""What `snapshot` says of the folder that it wrote. The folder itself is the saved result."""

import msgspec


class TakenMap(msgspec.Struct, frozen=True, kw_only=True):
    #: As `--map` names it, such as "flows" or "by_cpu[0]".
    name: str
    type: str
    max_entries: int
    #: None if the map was not read. Of an array, only the entries that are not zero count.
    entries: int | None = None
    #: Within the folder. None if there is nothing to fill the map with.
    file: str | None = None
    #: What differed at the end of the snapshot: "entries", "values", or nothing.
    changed: str = ""


class TakenSnapshot(msgspec.Struct, frozen=True, kw_only=True):
    folder: str
    setup: str
    #: The KERNEL argument, and the release that runs there.
    kernel: str
    release: str
    #: The entry is the first.
    programs: list[str]
    entry_id: int
    #: Such as "XDP on eth0".
    attached: list[str]
    slots: int
    #: How many globals differ from the objects' own values.
    globals: int
    maps: list[TakenMap]
    devices: int
    routes: int
    neighbours: int
    #: None if there is no capture.
    packets: int | None
    #: What could not be taken, or will differ in a guest.
    warnings: list[str]
