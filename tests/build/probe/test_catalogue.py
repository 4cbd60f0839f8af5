import pytest

from rkpatch_build.probe.catalogue import catalogue
from rkpatch_profiles.conditions import Condition, Scope

PROBES = catalogue()


@pytest.mark.parametrize("op", sorted({probe.op for probe in PROBES}))
def test_examples_show_what_their_probes_claim(op):
    plain, *forms = sorted((probe for probe in PROBES if probe.op == op), key=lambda probe: probe.when is not None)
    assert plain.when is None
    assert len({form.when for form in forms} - {None}) == len(forms)

    def meets(example, when):
        return [Condition(when).holds(Scope(node)) for node in example.graph().nodes if node.op == op]

    for form in forms:
        assert all(any(meets(example, form.when)) for example in form.examples), form.form
        assert not any(any(meets(example, form.when)) for example in plain.examples), form.form
