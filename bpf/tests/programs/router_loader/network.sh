#!/bin/sh
# The router's two devices. Run it only in a guest, or in a network namespace of your own.
# Without an IPv6 address, peer0 sends nothing of its own that a capture would hold.
set -e
ip -batch - <<'END'
link set lo up
link add eth0 index 11 address 02:00:00:00:00:01 type veth peer name peer0 index 21
link add eth1 index 12 mtu 9000 type veth peer name peer1 index 22
link set eth0 up
link set eth1 up
link set peer0 addrgenmode none
link set peer0 up
link set peer1 up
address add 10.1.0.1/24 dev eth0
address add 10.2.0.1/24 dev eth1
address add 2001:db8::1/64 dev eth1 nodad
neighbour add 10.2.0.2 lladdr 02:00:00:00:00:22 dev eth1
route add 198.51.100.0/24 via 10.2.0.2 table 7
route add 192.0.2.0/24 nexthop via 10.2.0.2 weight 2 nexthop via 10.1.0.2
route add blackhole 203.0.113.0/24
route add 2001:db8:1::/48 via 2001:db8::2
rule add from 10.64.0.0/10 table 7 priority 100
rule add ipproto 6 dport 81 prohibit priority 101
rule add table local priority 10
rule delete priority 0
END
echo 1 >/proc/sys/net/ipv4/conf/eth0/forwarding
