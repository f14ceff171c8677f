"""Take apart the edit that explain makes to v5.10, which both moves the counter and widens its store."""

from tcprof_analyze.present.numbers import with_margin
from tcprof_core.estimates import drifting_mean
from tcprof_jit.image import shipped
from tcprof_jit.x86 import text
from tcprof_jit.x86.routines import Place, new_op
from tcprof_profile import rounds
from tcprof_profile.replay.chain import proof
from tcprof_profile.replay.chain.replay import ChainReplay
from tcprof_profile.replay.host import choose_cpu
from tcprof_profile.replay.sandbox.confinement import Conditions
from tcprof_profile.replay.timers import Timers

LOAD, STORE = "mov eax, [rbp-4]", "mov [rbp-4], eax"
EDITS = {
    "high half, 4-byte store (as recorded)": {},
    "high half, 8-byte store": {STORE: ["shl rax, 32", "mov [rbp-8], rax"]},
    "low half, 4-byte store (the control)": {LOAD: ["mov eax, [rbp-8]"], STORE: ["mov [rbp-8], eax"]},
    "low half, 8-byte store (the edit)": {LOAD: ["mov eax, [rbp-8]"], STORE: ["mov [rbp-8], rax"]},
}


def main() -> None:
    replay = ChainReplay(shipped.load("v5.10"), "direct", range(1, 34))
    original = replay.proven
    chain = original.chain
    texts = {
        Place(routine.index, op.label): text.text(op.line)
        for routine in chain.routines
        for op in routine.filled
    }
    family = []
    for edit in EDITS.values():
        changes = {place: [new_op(new) for new in edit[old]] for place, old in texts.items() if old in edit}
        family.append(proof.prove_in(chain.edited(changes), original.surroundings))
        proof.trace_loop(family[-1])
    timers = Timers(Conditions(choose_cpu(None)))
    timed = [timers.add(replay, variant) for variant in family]
    rounds.measure(list(timers), 5, "timing")
    for name, kept in zip(EDITS, timed, strict=True):
        per_call = drifting_mean([taken.slope() for taken in kept])
        print(f"{name:<40}{with_margin(per_call):>14} ns a call")


if __name__ == "__main__":
    main()
