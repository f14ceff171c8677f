#!/bin/sh
# On an SSH host, this stands in work/bin under the name of each tool that needs libraries.
# It runs the tool with the loader and the libraries that were sent with it.
top=${0%/*}/../..
export XTABLES_LIBDIR="$top/xtables"
exec "$top/lib/loader" --library-path "$top/lib" "$top/programs/${0##*/}" "$@"
