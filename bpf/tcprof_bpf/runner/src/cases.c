// SPDX-License-Identifier: MIT
/* Carrying out the cases that ../../cases generates. */
#include <fcntl.h>
#include <sys/prctl.h>
#include "case_steps.h"
#include "commands.h"
#include "dump.h"
#include "reply.h"
#include "support.h"

/* Once the kernel has refused a step, the rest of the case is passed over. */
static bool refused;

static bool went_well(int error)
{
	if (error) {
		refused = true;
		reply_begin("case_refused");
		reply_number("errno", -error);
		reply_text("verifier", verifier_log);
		reply_end();
	}
	verifier_log[0] = 0;
	return !error;
}

/* Turns a word of hex into instructions, for the caller to free. */
static struct bpf_insn *instructions(const char *hex, size_t *length)
{
	size_t size = strlen(hex) / 2;
	void *code = allocate(size);

	*length = read_hex(hex, code, size) / sizeof(struct bpf_insn);
	return code;
}

static int expedited_fd;
static char was_expedited;

static void restore_grace_periods(void)
{
	if (pwrite(expedited_fd, &was_expedited, 1, 0) < 0)
		perror("rcu_expedited");
}

/* expedite. Hurries RCU until the runner ends, since emptying a slot waits for a grace period. */
COMMAND(expedite, 0)
{
	expedited_fd = open("/sys/kernel/rcu_expedited", O_RDWR);
	if (read(expedited_fd, &was_expedited, 1) == 1 && pwrite(expedited_fd, "1", 1, 0) == 1)
		atexit(restore_grace_periods);
}

/* case NAME. Names the process too: a kernel that crashes prints that. */
COMMAND(case, 1)
{
	errno = -start_case();
	if (errno)
		fail("cannot load BPF programs");
	prctl(PR_SET_NAME, words[0]);
	refused = false;
	reply_begin("case");
	reply_end();
}

/* case_array ARRAY MAX_ENTRIES */
COMMAND(case_array, 2)
{
	if (!refused)
		went_well(make_array(number(words[0]), number(words[1])));
}

/* case_arena ARENA */
COMMAND(case_arena, 1)
{
	if (!refused)
		went_well(make_arena(number(words[0])));
}

/* case_load PROGRAM CODE START NUMBER..., with the last two for each function. Dumps the image. */
COMMAND(case_load, 3)
{
	struct bpf_func_info functions[MOST_FUNCTIONS];
	int program = number(words[0]), count = 0;
	size_t length;
	struct bpf_insn *code = instructions(words[1], &length);

	for (char **word = words + 2; word[0] && word[1] && count < MOST_FUNCTIONS; word += 2)
		functions[count++] = (struct bpf_func_info){number(word[0]), number(word[1])};
	if (!refused && went_well(load_program(program, code, length, functions, count)))
		dump_program(held[PROGRAMS + program], NULL);
	free(code);
}

/* case_slot ARRAY KEY [PROGRAM]. With no program, it empties the slot. */
COMMAND(case_slot, 2)
{
	int array = number(words[0]);
	uint32_t key = number(words[1]);

	if (!refused)
		went_well(words[2] ? fill_case_slot(array, key, number(words[2]))
				   : empty_case_slot(array, key));
}

/* case_hook PROGRAM FUNCTION fentry|fexit CODE */
COMMAND(case_hook, 4)
{
	enum bpf_attach_type hook = strcmp(words[2], "fexit") ? BPF_TRACE_FENTRY : BPF_TRACE_FEXIT;
	size_t length;
	struct bpf_insn *code = instructions(words[3], &length);

	if (!refused)
		went_well(attach_hook(number(words[0]), number(words[1]), hook, code, length));
	free(code);
}

/* case_run PROGRAM. The journal is given without its trailing zeros. */
COMMAND(case_run, 1)
{
	uint64_t journal[JOURNAL_SIZE / sizeof(uint64_t)];
	size_t used = JOURNAL_SIZE / sizeof(uint64_t);
	uint32_t returned;

	if (refused || !went_well(run_program(number(words[0]), journal, &returned)))
		return;
	while (used && !journal[used - 1])
		used--;
	reply_begin("case_run");
	reply_number("retval", returned);
	reply_hex("journal", journal, used * sizeof(uint64_t));
	reply_end();
}
