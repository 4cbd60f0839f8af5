"""Every name in the reference of 0.2.0 is still where it was, and takes the same arguments."""

import ast
import importlib
import inspect
from pathlib import Path

import pytest

import rkpatch
from rkpatch.testing import make_model

RELEASE = Path(__file__).parent / "0.2.0"
REMOVED = {"Job.joins", "Job.companions", "Job.memo", "Job.holds_for_any_batch"}  # see the changelog


def documented():
    for line in (RELEASE / "names.txt").read_text().splitlines():
        if line.startswith("["):
            module = line.strip("[]")
        elif line and not line.startswith("#") and line not in REMOVED:
            yield pytest.param(module, line, id=f"{module}.{line.partition('(')[0]}")


@pytest.fixture(scope="module")
def instances():
    """Objects of a real run, for the attributes that a class does not declare, such as those that plugins add."""
    model = make_model("(float[1,8] x) => (float[1,8] y) { y = Softsign(x) }")
    job = rkpatch.patch(model, rkpatch.Options(target="rk3588"))
    return {
        "Graph": job.graph,
        "Job": job,
        "Node": job.graph.nodes[0],
        "Options": job.options,
        "Registry": rkpatch.Registry(),
        "Report": job.report,
        "Value": job.graph.inputs[0],
    }


def assert_takes(function, parameters):
    """Each call that the old parameters allowed still binds, with the same defaults."""
    old, new = ast.parse(f"def f({parameters}: ...").body[0].args, inspect.signature(function)
    positional = [item.arg for item in old.posonlyargs + old.args]
    defaults = dict(zip(reversed(positional), reversed(old.defaults)))
    defaults |= {item.arg: default for item, default in zip(old.kwonlyargs, old.kw_defaults) if default}
    if inspect.ismethod(function):  # a class method comes with its first argument
        positional.pop(0)
    by_name = positional[len(old.posonlyargs) :]
    keywords = [item.arg for item in old.kwonlyargs]

    assert list(new.parameters)[len(old.posonlyargs) : len(positional)] == by_name
    new.bind(*positional, **dict.fromkeys(keywords))
    new.bind(*positional[: len(old.posonlyargs)], **{name: None for name in by_name + keywords if name not in defaults})
    kinds = {item.kind for item in new.parameters.values()}
    assert not old.vararg or inspect.Parameter.VAR_POSITIONAL in kinds
    assert not old.kwarg or inspect.Parameter.VAR_KEYWORD in kinds
    for name, default in defaults.items():
        if isinstance(default, ast.Constant) and name in new.parameters:
            assert new.parameters[name].default == default.value, name


@pytest.mark.parametrize(("module", "line"), list(documented()))
def test_a_documented_name(module, line, instances):
    path, _, parameters = line.partition("(")
    name, _, member = path.partition(".")
    found = getattr(importlib.import_module(module), name)
    if parameters:
        assert_takes(getattr(found, member) if member else found, parameters)
    elif member and name in instances:
        assert hasattr(found, member) or hasattr(instances[name], member)
    elif member:
        assert hasattr(found, member) or any(member in inspect.get_annotations(base) for base in found.__mro__)


def test_options_that_are_now_flags_of_plugins_are_still_keywords():
    given = dict.fromkeys(["batch_agnostic", "measure_layers", "dataset_has_other_shapes"], True)
    given["channel_mean_value"] = "1 2 3 4"
    model = make_model("(float[1,3,4,4] x) => (float[1,3,4,4] y) { y = Relu(x) }")
    options = rkpatch.Options(target="rk3588", split=True, **given)
    assert options.split
    job = rkpatch.prepare(model, options, lambda _: None, registry=rkpatch.Registry())
    assert {name: getattr(job.options, name) for name in given} == given
