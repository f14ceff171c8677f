"""The facts that are read from /proc/cpuinfo."""

import pytest

from tcprof_core.documents.facts import cpu_name, same_cpu
from tcprof_kernels import describe


def facts(vendor="AuthenticAMD", family=25, model=17, stepping=1, name="AMD EPYC"):
    one = f"vendor_id\t: {vendor}\ncpu family\t: {family}\nmodel\t\t: {model}\nmodel name\t: {name}\n"
    return describe.parse("x86_64\n" + 2 * f"{one}stepping\t: {stepping}\nmicrocode\t: 0xa101148\n")


def test_a_cpu_is_named_in_full_and_in_short():
    assert cpu_name(facts()) == "AMD EPYC (Zen 4: AuthenticAMD family 0x19, model 0x11, microcode 0xa101148)"
    assert (cpu_name(facts(), short=True), facts().cpu_count) == ("AMD EPYC (Zen 4)", 2)
    assert cpu_name(facts(family=99), short=True) == "AMD EPYC (AuthenticAMD family 0x63, model 0x11)"


@pytest.mark.parametrize(
    ("numbers", "expected"),
    [
        (("AuthenticAMD", 23, 1, 2), "Zen 1"),
        (("AuthenticAMD", 23, 49, 0), "Zen 2"),
        (("AuthenticAMD", 25, 1, 1), "Zen 3"),
        (("AuthenticAMD", 26, 2, 1), "Zen 5"),
        (("GenuineIntel", 6, 85, 4), "Skylake"),
        (("GenuineIntel", 6, 85, 7), "Cascade Lake"),
        (("GenuineIntel", 6, 154, "unknown"), "Alder Lake"),
        # Haswell's numbers under KVM on an AMD host.
        (("AuthenticAMD", 6, 60, 1), ""),
    ],
)
def test_the_microarchitecture(numbers, expected):
    assert facts(*numbers).cpu_identity.microarchitecture == expected


def test_one_model_name_is_not_one_cpu():
    older_file = describe.parse("x86_64\nmodel name\t: AMD EPYC\n")
    assert older_file.cpu_identity is None
    assert same_cpu(facts(), facts(stepping=2)) and same_cpu(facts(), older_file)
    assert not same_cpu(facts(), facts(model=1))
