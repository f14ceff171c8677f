#!/bin/sh
# listen tcp|udp ADDRESS PORT: a command for scripts of --prepare. See src/listen.c.
IFS='	'
echo "listen	$*" | /job/work/tcprof-runner
