"""The estimates of `rulesets`, `xdp` and `egress`."""
