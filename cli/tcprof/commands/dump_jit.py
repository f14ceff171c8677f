from tcprof.commands import dry_run, groups, listing_options, options
from tcprof.engine import jit
from tcprof.finish import finish
from tcprof_analyze.present.dump_jit import present
from tcprof_analyze.present.listings import Look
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
    *,
    outputs: groups.Saved,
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
        dry_run.show([kernel], access, choice)
        return
    shape = jit.one_shape(shape)
    groups.check_one_subject(selector, choice)
    finish(
        outputs,
        lambda: (
            jit.dump_loaded(kernel, selector, access)
            if selector
            else jit.dump_jit(kernel, jit.chosen_workloads(choice), access)
        ),
        lambda recording: present(recording, shape, Look(syntax, opcodes, full=full)),
    )
