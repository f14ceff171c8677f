/* SPDX-License-Identifier: MIT */
#pragma once

/* Prints a "program" reply, and a "function" reply for each of its functions. */
void dump_program(int fd, const char *name);
