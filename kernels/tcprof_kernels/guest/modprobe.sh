#!/bin/sh
# A guest's modprobe, which the kernel runs too. The modules are outside the guest, so it asks tcprof for a
# command that loads them. tcprof listens only while the user's script runs. See world.py.
cd /job/work || exit
PATH=$PWD/bin:/bin
requests=/run/modprobe
hook=/proc/sys/kernel/modprobe

# Prints the next request: "module CLIENT NAME OPTION...", or "ended STATUS". Fails after $1 seconds.
await() {
	# shellcheck disable=SC2016
	request=$(busybox sh -c 'read -r -t "$1" line && echo "$line"' sh "$1" <>$requests) || exit
	echo "$request"
	[ "${request%% *}" = ended ] || return 0
	[ ! -e $hook ] || echo >$hook
	rm $requests
	echo >$requests.end
}

case $1 in
--start)
	mkfifo $requests
	[ -p $requests.end ] || mkfifo $requests.end
	[ ! -e $hook ] || echo "$PWD/bin/modprobe" >$hook
	# A pipe keeps its requests only while it is open, so the script's parent holds it to the end.
	(
		exec 4<>$requests
		sh -e prepare 4>&-
		echo "ended $?" >&4
		read -r _ <$requests.end
	) </dev/null >prepare.log 2>&1 &
	await "$2"
	;;
--answer)
	echo "$3" >"$requests.$2"
	await "$4"
	;;
-r | --remove)
	echo "modprobe: a guest's modules cannot be removed" >&2
	exit 1
	;;
*)
	while [ "${1#-}" != "$1" ]; do shift; done
	[ -p $requests ] && mkfifo $requests.$$ || exit
	echo "module $$ $*" >$requests
	read -r command <$requests.$$
	rm $requests.$$
	eval "$command"
	;;
esac
