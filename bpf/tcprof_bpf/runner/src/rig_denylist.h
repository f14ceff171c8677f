/* SPDX-License-Identifier: MIT */
#pragma once

/* Deletes the denylist from its trie. This is safe in a signal handler. */
void empty_trie(void);
