#!/bin/sh
# The real perf, with the habits of others. 7.2 samples a clock when it is asked for a counter that is
# missing, and succeeds. 5.10 has no --synth.
for word; do
	shift
	case $word in
	--synth*) echo "  Error: unknown option \`synth'" >&2 && exit 129 ;;
	cycles | cycles:*) word=task-clock ;;
	instructions | instructions:*) word=cpu-clock ;;
	esac
	set -- "$@" "$word"
done
exec /usr/bin/perf "$@"
