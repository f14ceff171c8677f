#!/bin/sh
# Follows agent.sh on an SSH host: makes a private folder, serves in it, and removes it at the end.

# The first temporary folder from which programs may run.
make_folder() {
	for parent in "${TMPDIR:-/tmp}" /tmp /var/tmp /dev/shm "$HOME"; do
		top=$(mktemp -d "$parent/tcprof-XXXXXXXX" 2>/dev/null) || continue
		: >"$top/probe" && chmod +x "$top/probe" && "$top/probe" 2>/dev/null && return
		rm -rf "$top"
	done
	echo "no temporary folder is writable and lets programs run" >&2
	return 1
}

main() {
	make_folder || exit
	trap 'cd / && rm -rf "$top"' EXIT
	# When the connection drops, go on to stop the command and to tidy up.
	trap : HUP PIPE
	trap 'exit 1' INT TERM
	mkdir -p "$top/work/bin" "$top/programs" "$top/lib" "$top/xtables"
	PATH=$PATH:/usr/sbin:/sbin
	serve "$top"
	exit
}

main
