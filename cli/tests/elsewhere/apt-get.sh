#!/bin/sh
# An apt-get that leaves this machine's packages alone. It still resolves each name that is to be installed.
case "$*" in
update) ;;
install*) exec "$REAL_APT_GET" --simulate "$@" ;;
*) exec "$REAL_APT_GET" "$@" ;;
esac
