#!/bin/sh
# For a guest only: what network.bpf.c needs.
ip link add out0 index 7 type veth peer name out1 index 8
ip link add dummy0 type dummy
ip link set out0 up
ip link set out1 up
ip address add 198.51.100.1/24 dev out0
ip neighbour add 198.51.100.7 lladdr 02:00:00:00:00:07 dev out0
sysctl -w net.ipv4.ip_forward=1
listen tcp 0.0.0.0 80
listen udp 198.51.100.1 53
