#!/bin/sh
# On an SSH host, this stands in work or work/bin under the name of each program that needs libraries.
# It runs the program with the loader and the libraries that were sent with it.
top=${0%/*}/..
[ -d "$top/programs" ] || top=$top/..
export XTABLES_LIBDIR="$top/xtables"
exec "$top/lib/loader" --library-path "$top/lib" "$top/programs/${0##*/}" "$@"
