#!/bin/sh
# Leaves the runner running the script "busy", and prints its process id once it has opened "loaded".
# The runner ends with its parent, so it is given one that stays.
mkfifo loaded
setsid sh -c './tcprof-runner busy & echo $! >busy.pid; wait' </dev/null >/dev/null 2>&1 &
: >loaded
cat busy.pid
