#!/bin/sh -e
# Runs the user's script. See world.py.

# A packet that is forwarded carries its device's address, and two boots must forward the same bytes. So a
# random address is replaced at once, as udev does. That flushes the neighbours, which a batch may have added.
ip() {
	command ip "$@" || return
	(
		cd /sys/class/net
		for device in */; do
			read -r assigned <"$device/addr_assign_type"
			read -r kind <"$device/type"
			read -r index <"$device/ifindex"
			# NET_ADDR_RANDOM, and ARPHRD_ETHER
			[ "$assigned $kind" = "1 1" ] || continue
			name=${device%/}
			neighbours=$(command ip neighbour show dev "$name" nud permanent)
			# Some kinds of device, such as ifb, take no address.
			command ip link set dev "$name" 2>/dev/null \
				address "$(printf 02:74:63:00:%02x:%02x $((index / 256 % 256)) $((index % 256)))" || continue
			echo "$neighbours" | while read -r address _ link _; do
				[ -z "$address" ] || command ip neighbour replace "$address" lladdr "$link" dev "$name"
			done
		done
	)
}

cd /tmp
# shellcheck source=/dev/null
. /job/work/script
