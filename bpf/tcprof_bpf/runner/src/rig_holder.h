/* SPDX-License-Identifier: MIT */
#pragma once

#include <sys/types.h>

/* Each side's end of the veth pair has the side's name. */
enum side { CLIENT, SERVER };

/* Returns a descriptor of that side's namespace. */
int held_namespace(pid_t holder, enum side side);
