from tcprof import terminal
from tcprof.commands import options
from tcprof.views import doctor as view
from tcprof_profile import probes

app = options.new_app()


@app.command()
def doctor(json: options.Json = False) -> None:
    """List what works on this machine, and how to get the rest.

    \b
    Example:
      tcprof doctor
    """
    checks = probes.doctor()
    if json:
        terminal.print_json({"checks": checks})
    else:
        view.show(checks)
