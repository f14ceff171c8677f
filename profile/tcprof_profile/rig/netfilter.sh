#!/bin/sh
# The netfilter side of the egress filters: netfilter.sh FUNCTION ARGUMENT...
set -eu

# write LIST COUNT FILTER. What `ipset restore` and `iptables-restore` read, from one CIDR a line.
write() {
	list=$1 count=$2
	if [ "$3" = iptables ]; then
		# In batches, so that a load which runs out of time can be stopped between two of them.
		awk 'BEGIN { print "*filter" }
			{ print "-A OUTPUT -d " $0 " -j DROP" }
			NR % 20000 == 0 { print "COMMIT\n*filter" }
			END { print "COMMIT" }' "$list" >"$list.iptables"
		return
	fi
	# With a table that is large enough from the start, as the BPF maps have.
	{
		echo "create deny hash:net hashsize $((count / 2 + 1024)) maxelem $count"
		sed 's/^/add deny /' "$list"
	} >"$list.ipset"
	printf '%s\n' '*filter' '-A OUTPUT -m set --match-set deny dst -j DROP' COMMIT >ipset.iptables
}

# empty FILTER. Only for the runner's `inside`, which starts it in the rig's client namespace.
empty() {
	ip link show dev client >/dev/null
	printf '%s\n' '*filter' COMMIT | iptables-restore --wait
	# nf_tables lets go of the set a moment after its rule is gone.
	while [ "$1" = ipset ] && [ -n "$(ipset list -n)" ]; do ipset destroy deny || sleep 0.05; done
}

"$@"
