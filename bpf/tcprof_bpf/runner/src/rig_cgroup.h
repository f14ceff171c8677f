/* SPDX-License-Identifier: MIT */
#pragma once

/* Removes the cgroups of rigs that were killed. */
void sweep_cgroups(void);
/* Returns a descriptor of the rig's cgroup, which is made on first use. */
int rig_cgroup(void);
/* Moves the calling process into the rig's cgroup, if there is one. */
void join_cgroup(void);
/* Removes the rig's cgroup. This is safe in a signal handler. */
void remove_cgroup(void);
