#!/bin/sh
# Stands in for ssh, and gives the tcprof that started it a Ctrl-C. Later calls, to tidy up, only fail.
mkdir interrupted 2>/dev/null || exit 255
kill -INT "$PPID"
sleep 0.2
exit 255
