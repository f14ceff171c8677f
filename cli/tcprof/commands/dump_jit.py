from tcprof import terminal
from tcprof.commands import groups, listing_options, options
from tcprof.views import dry_run as dry_run_view
from tcprof.views import dump_jit as view
from tcprof.views.listing import Look
from tcprof.workflows import jit
from tcprof.workflows.workloads import choose
from tcprof_bpf.objects.choice import NO_OBJECT
from tcprof_core import files, saved
from tcprof_core.errors import BadInput
from tcprof_jit.diff import summary
from tcprof_jit.x86.text import Syntax

app = options.new_app()


@app.command()
@groups.expand
def dump_jit(
    kernel: options.Kernel,
    shape: options.Shape = None,
    full: listing_options.Full = False,
    syntax: listing_options.Syntax = Syntax.INTEL,
    opcodes: listing_options.Opcodes = False,
    json: options.Json = False,
    output: options.Output = None,
    force: options.Force = False,
    *,
    selector: groups.Loaded,
    choice: groups.Object,
    access: groups.KernelAccess,
) -> None:
    """Show the x86 code that a kernel's JIT emits at tail-call sites. -o saves it as a recording.

    \b
    Examples:
      sudo tcprof dump-jit host -o today.json
      sudo tcprof dump-jit host --name xdp_main --full
      tcprof dump-jit pasted-from-bpftool.txt
    """
    if access.dry_run:
        dry_run_view.show([kernel], access, choice)
        return
    if output:
        files.check_writable(output, overwrite=force)
    shape = jit.one_shape(shape)
    if selector and choice != NO_OBJECT:
        raise BadInput(
            f"{selector} names a loaded program, so --object and its options do not apply", "Give only one."
        )
    if selector:
        recording = jit.dump_loaded(kernel, selector, access)
    else:
        workloads = None if choice == NO_OBJECT else choose(None, choice, any_entry=True)
        recording = jit.dump_jit(kernel, workloads, access)
    for note in (note for held in recording.shapes.values() for note in held.notes):
        terminal.warn(note)
    if output:
        saved.save(output, recording, overwrite=force)
        terminal.note(f"saved {output}")
    if json:
        terminal.print_json(summary.dump_document(recording, only=shape, syntax=syntax, full=full))
    else:
        view.show(recording, shape, Look(syntax, opcodes, full=full))
