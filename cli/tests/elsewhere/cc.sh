#!/bin/sh
# The real compiler, on a distribution with no static libraries.
case " $* " in
*" -static "* | *"libbpf.a "*) echo "ld: cannot find -l:libbpf.a" >&2 && exit 1 ;;
esac
exec /usr/bin/cc "$@"
