# The child process of a replay. harness.py assembles it, and defines the names in capitals.
#
# It makes the system calls of a table, the last of which shuts it in a seccomp sandbox. Then it
# reads requests from standard input, and answers each with a report on standard output.
# All of its state is in memory, because the code that it calls may use any register.

start:
	lea	rbx, [rip + SETUP]		# rows of a call's number and six arguments, then -1
set_up:
	mov	rax, [rbx]
	test	rax, rax
	js	serve
	mov	rdi, [rbx + 8]
	mov	rsi, [rbx + 16]
	mov	rdx, [rbx + 24]
	mov	r10, [rbx + 32]
	mov	r8, [rbx + 40]
	mov	r9, [rbx + 48]
	syscall
	add	rbx, 56
	test	rax, rax
	jns	set_up
	mov	[rip + REPORT_VALUE], rax
	mov	[rip + REPORT_DETAIL], rbx
	mov	rdi, SETUP_FAILED
	jmp	give_up

serve:
	mov	eax, SYS_READ
	xor	edi, edi
	lea	rsi, [rip + REQUEST]
	mov	edx, REQUEST_SIZE
	syscall
	cmp	rax, REQUEST_SIZE
	jne	leave_now
	mov	rsp, [rip + REQUEST_STACK]
	xor	eax, eax
	cpuid					# serialises: the parent may have changed the code
	lea	rax, [rip + SNAPSHOTS]
	mov	[rip + CURSOR], rax
	cmp	qword ptr [rip + REQUEST_BATCHES], 0
	je	trace

batch:
	call	snapshot
	mov	rax, [rip + REQUEST_REPEATS]
	mov	[rip + REMAINING], rax
	test	rax, rax
	jz	batch_done
run:
	mov	rdi, [rip + REQUEST_CONTEXT]
	lfence					# a run must not overlap the one before it
calling:
	call	qword ptr [rip + REQUEST_ENTRY]
called:
	sub	qword ptr [rip + REMAINING], 1
	jnz	run
	mov	[rip + REPORT_VALUE], rax
batch_done:
	sub	qword ptr [rip + REQUEST_BATCHES], 1
	jnz	batch
	call	snapshot
answer:
	mov	edi, DONE
	call	report
	jmp	serve

# One run with the trap flag set, so that on_signal sees every instruction.
trace:
	mov	rax, [rip + REQUEST_LOG]
	mov	[rip + CURSOR], rax
	mov	rdi, [rip + REQUEST_CONTEXT]
	pushfq
	or	qword ptr [rsp], TRAP_FLAG
	popfq
	call	qword ptr [rip + REQUEST_ENTRY]
traced:
	mov	[rip + REPORT_VALUE], rax
	jmp	answer

# Notes the time, the context switches so far, and the counters if there are any.
snapshot:
	mov	rbx, [rip + CURSOR]
	mov	eax, SYS_GETRUSAGE
	xor	edi, edi
	lea	rsi, [rbx + SNAPSHOT_USAGE]
	syscall
	mov	eax, SYS_READ
	mov	edi, COUNTERS_FD
	lea	rsi, [rbx + SNAPSHOT_COUNTERS]
	mov	edx, COUNTERS_SIZE
	syscall
	mov	eax, SYS_CLOCK_GETTIME
	mov	edi, CLOCK_MONOTONIC
	mov	rsi, rbx
	syscall
	add	rbx, SNAPSHOT_SIZE
	mov	[rip + CURSOR], rbx
	ret

# Called as (signal, siginfo, ucontext) on a stack of its own.
on_signal:
	lea	rax, [rip + traced]
	cmp	rax, [rdx + UCONTEXT_RIP]
	jne	log_step
	and	qword ptr [rdx + UCONTEXT_FLAGS], -1 - TRAP_FLAG
	ret
log_step:
	cmp	edi, SIGTRAP
	jne	fault
	cmp	dword ptr [rsi + SIGINFO_CODE], TRAP_TRACE
	jne	fault
	mov	rdi, [rip + CURSOR]
	cmp	rdi, [rip + REQUEST_LOG_END]
	jae	log_full
	xor	ecx, ecx
copy_register:
	mov	rax, [rdx + UCONTEXT_REGISTERS]
	mov	[rdi], rax
	add	rdx, 8
	add	rdi, 8
	add	ecx, 8
	cmp	ecx, STEP_SIZE
	jb	copy_register
	mov	[rip + CURSOR], rdi
	ret
log_full:
	mov	rdi, LOG_FULL
	jmp	give_up
fault:
	mov	rax, [rsi + SIGINFO_ADDRESS]
	mov	[rip + REPORT_VALUE], rax
	mov	rax, [rdx + UCONTEXT_RIP]
	mov	[rip + REPORT_DETAIL], rax
give_up:
	call	report
leave_now:
	mov	eax, SYS_EXIT_GROUP
	xor	edi, edi
	syscall

end_signal:
	mov	eax, SYS_RT_SIGRETURN
	syscall

# Writes the report, with the status in rdi: a signal's number, or one of the constants above.
report:
	mov	[rip + REPORT], rdi
	mov	eax, SYS_WRITE
	mov	edi, 1
	lea	rsi, [rip + REPORT]
	mov	edx, REPORT_SIZE
	syscall
	ret

# Run in place of a chain to measure the core clock: each addition waits one cycle for the last.
spin:
	mov	ecx, SPIN_TURNS
spin_turn:
	.rept	8
	add	rax, rdi
	.endr
	sub	ecx, 1
	jnz	spin_turn
	ret

# The reference loop, as control_ns() in the runner's cpu.h. It slows when the SMT sibling is busy.
reference_loop:
	mov	ecx, REFERENCE_TURNS
reference_turn:
	.rept	256
	xor	eax, eax
	.endr
	sub	ecx, 1
	jnz	reference_turn
	ret
