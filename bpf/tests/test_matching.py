"""Objects against the code that this kernel's verifier made of them."""

import random

import pytest

from tcprof_bpf.bytecode import instructions
from tcprof_bpf.bytecode.instructions import ALU, ALU64
from tcprof_bpf.objects import compose
from tcprof_bpf.objects.choice import ObjectChoice
from tcprof_bpf.runner import client as runner
from tcprof_bpf.runner import replies, requests
from tcprof_bpf.snapshot import matching
from tcprof_bpf.snapshot.survey import LiveProgram
from tcprof_core.errors import BadInput
from tcprof_kernels.host import Host
from testkit.samples import compiled


def loaded(path, machine, **options):
    """Load an object, and return it as a candidate, with what the kernel holds of each program."""
    workload = compose.from_object(ObjectChoice(path, **options), any_entry=True)
    machine.put(workload.files)
    script = [*runner.load(workload), requests.DumpPrograms("object"), requests.DumpSources("object")]
    programs = {}
    for reply in runner.execute(machine, script, timeout=600):
        if isinstance(reply, replies.ProgramReply):
            programs[reply.name] = LiveProgram(reply.id, "", reply.name, instructions.decode(reply.xlated))
        elif isinstance(reply, replies.SourceReply):
            program = programs[reply.name]
        elif isinstance(reply, replies.SourceFunctionReply):
            program.functions.append(reply)
        elif isinstance(reply, replies.SourceLineReply):
            program.lines.append(reply)
    return matching.Candidate(compose.open_objects([path], [], {})[0]), programs


@pytest.fixture(scope="module")
def host(root):
    with Host().start(runner.needs([])) as machine:
        yield machine


@pytest.mark.parametrize("name", ["router", "callbacks", "context", "replayed", "stateful", "traced"])
def test_every_program_matches_its_own_object(host, name):
    candidate, programs = loaded(compiled(name, *["-DTURNS=3"] * (name == "callbacks")), host)
    assert programs
    for program in programs.values():
        matched = matching.match(program, [candidate])
        assert (matched.name, matched.compared) == (program.name, True)
        assert matched.maps.keys() <= candidate.opened.declared.uses[program.name]


def test_any_changed_constant_in_live_code_is_refused(host):
    candidate, programs = loaded(compiled("router"), host)
    code, rng = candidate.programs["route"].code, random.Random(1)
    offsets = [at for at, one in enumerate(code) if one.kind in (ALU, ALU64) and not one.from_register]
    assert len(offsets) > 20
    for at in offsets:
        original, code[at] = code[at], code[at]._replace(imm=code[at].imm ^ 1 << rng.randrange(8, 24))
        with pytest.raises(BadInput, match="not the build that is loaded"):
            matching.match(programs["route"], [candidate])
        code[at] = original


def test_where_the_code_is_hidden_the_source_lines_are_compared(host):
    candidate, programs = loaded(compiled("router"), host)
    program = programs["route"]
    program.code = []
    assert not matching.match(program, [candidate]).compared
    program.lines[3].text = "return 7;"
    with pytest.raises(BadInput, match=r"lacks .*: return 7;"):
        matching.match(program, [candidate])


def test_a_loaded_build_with_a_further_call_is_refused_even_without_source_lines(host):
    candidate, _ = loaded(compiled("gate"), host)
    program = loaded(compiled("gate", "-DTWICE"), host)[1]["forward"]
    program.lines = []
    with pytest.raises(BadInput, match="not the build that is loaded"):
        matching.match(program, [candidate])
