#!/bin/sh
# make_dumps.sh BPFTOOL OBJECT. Run it under `unshare -mn`, so that its pins go when it ends.
set -e
bpftool=$1
mkdir pins
mount -t bpf bpf pins
"$bpftool" prog load "$2" pins/program pinmaps pins
# These have no BTF, so without -j they are printed in hexadecimal.
rm pins/limits
"$bpftool" map create pins/limits type hash key 4 value 4 entries 4 name limits
"$bpftool" map create pins/wide type hash key 4 value 32 entries 4 name wide
"$bpftool" map create pins/per_cpu type percpu_array key 4 value 4 entries 2 name per_cpu
"$bpftool" map update pinned pins/ports key 1 0 0 0 value 1 0 0 0
for map in limits per_cpu; do
	"$bpftool" map update pinned pins/$map key 1 0 0 0 value 3 0 0 0
done
for map in sessions wide; do
	"$bpftool" map update pinned pins/$map key 7 0 0 0 \
		value 0 0 0 0 0 0 0 0 1 5 0 0 1 0 0 0 2 0 0 0 3 0 0 0 4 0 0 0 5 0 0 0
done

# save NAME WORD...
save() {
	name=$1
	shift
	"$bpftool" map "$@" >"$name.plain"
	"$bpftool" -j map "$@" >"$name.json"
	"$bpftool" -p map "$@" >"$name.pretty"
}

for map in ports limits sessions recent wide per_cpu; do
	save $map dump pinned pins/$map
done
save lookup lookup pinned pins/sessions key 7 0 0 0
