#!/bin/sh
# A wrapper that catches SIGINT long before bpftool is ready, and that stays its parent.
trap : INT
sleep 1
"${0%/*}/real-bpftool" "$@"
exit
