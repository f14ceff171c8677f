"""Takes apart the edit that explain makes to v5.10, which both moves the counter and widens its store."""

from tcprof_analyze.present.numbers import with_margin
from tcprof_core.estimates import drifting_mean
from tcprof_jit.image import shipped
from tcprof_jit.x86 import text
from tcprof_jit.x86.routines import Place, new_op
from tcprof_profile import rounds
from tcprof_profile.replay import series, subjects
from tcprof_profile.replay.chain import proof
from tcprof_profile.replay.sandbox.confinement import Conditions

LOAD, STORE = "mov eax, [rbp-4]", "mov [rbp-4], eax"
EDITS = {
    "high half, 4-byte store (as recorded)": {},
    "high half, 8-byte store": {STORE: ["shl rax, 32", "mov [rbp-8], rax"]},
    "low half, 4-byte store (the control)": {LOAD: ["mov eax, [rbp-8]"], STORE: ["mov [rbp-8], eax"]},
    "low half, 8-byte store (the edit)": {LOAD: ["mov eax, [rbp-8]"], STORE: ["mov [rbp-8], rax"]},
}


def main() -> None:
    original = series.prove(shipped.load("v5.10"), "direct")
    chain = original.chain
    texts = {Place(each.index, op.label): text.text(op.line) for each in chain.routines for op in each.filled}
    family = []
    for edit in EDITS.values():
        changes = {place: [new_op(new) for new in edit[old]] for place, old in texts.items() if old in edit}
        family.append(proof.prove_in(chain.edited(changes), original.surroundings))
        proof.trace_loop(family[-1])
    conditions = Conditions(subjects.choose_cpu(None))
    timed = [subjects.Subject(each, range(1, chain.depth + 1), conditions) for each in family]
    rounds.measure(timed, 5, "timing")
    for name, subject in zip(EDITS, timed, strict=True):
        print(
            f"{name:<40}{with_margin(drifting_mean([each.slope() for each in subject.rounds])):>14} ns a call"
        )


if __name__ == "__main__":
    main()
