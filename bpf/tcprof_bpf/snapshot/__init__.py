"""Taking a snapshot of a running datapath: its programs, its state, its network and its packets."""
