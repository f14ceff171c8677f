#!/bin/sh
# The real iperf3, with the library of spinning.c in its client.
case " $* " in
*" -c "*) export LD_PRELOAD="$SPINNING" ;;
esac
exec /usr/bin/iperf3 "$@"
