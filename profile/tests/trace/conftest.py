import pytest

from tcprof import api
from tcprof.engine.sources import Source
from tcprof_bpf.runner import client as runner
from tcprof_profile.trace import tracer


@pytest.fixture(scope="module")
def trace(request):
    """A function that traces a workload, in one guest for the whole module, which names it as GUEST."""
    guest = Source(request.module.GUEST, access=api.Access()).guest()
    with guest.start(runner.needs([])) as machine:

        def take(chosen, **options):
            machine.put(chosen.files)
            return tracer.trace_on(machine, guest, chosen, **options)

        yield take
