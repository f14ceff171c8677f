#!/bin/sh
# Prints the samples of a perf.data, compressed because a guest's serial line is slow, and removes it.
# Usage: perf_script.sh FILE [OPTION...]
data=$1
shift
{
	perf script -i "$data" --no-inline --show-lost-events -F comm,tid,time,period,event,ip,sym,dso "$@"
	echo $? >"$data.status"
} | gzip -1 || exit
read -r status <"$data.status"
rm -f "$data" "$data.status"
exit "$status"
