import shlex

import pytest

import rkpatch
from rkpatch.testing import make_model


def model_of(shapes):
    inputs = ", ".join(f"float[{shape}] {name}" for name, shape in shapes.items())
    outputs = ", ".join(f"float[{shape}] {name}_out" for name, shape in shapes.items())
    return make_model(f"({inputs}) => ({outputs}) {{ {' '.join(f'{name}_out = Relu({name})' for name in shapes)} }}")


def decoder(past="past"):
    cache = {f"past_{index}": f"batch,2,{past},4" for index in range(32)}
    return model_of({"ids": "batch,length", "mask": "batch,total", "positions": "batch,length", **cache})


def message(model, **options):
    with pytest.raises(rkpatch.UsageError) as failure:
        rkpatch.check(model, target="onnx", **options)
    return str(failure.value)


def flags_in(text):
    return shlex.split(text.partition("pass: ")[2])


def test_shared_dimension_names_need_one_flag_each_and_those_flags_are_enough(cli, save):
    text = message(decoder())
    assert flags_in(text)[1::2] == ["ids:1,SIZE", "mask:1,SIZE", "past_0:1,2,SIZE,4"]
    assert len(text) < 400
    outcome = cli("check", save(decoder()), "--target", "onnx", *(f.replace("SIZE", "3") for f in flags_in(text)))
    assert outcome.status == 0
    assert "each of the inputs past_0, past_1, past_2, past_3 and 28 more: [batch,2,past,4] is now" in outcome.out
    assert len(outcome.out.splitlines()) < 15


def test_only_the_flags_that_are_still_missing_are_asked_for():
    assert flags_in(message(decoder(), input_shape={"past_7": [1, 2, 3, 4]}))[1::2] == ["ids:1,SIZE", "mask:1,SIZE"]


@pytest.mark.parametrize(
    ("shapes", "wanted"),
    [
        ({"a": "1,H", "b": "1,W", "c": "1,H,W"}, ["c:1,SIZE,SIZE"]),
        ({"a": "1,T", "b": "1,T,?"}, ["b:1,SIZE,SIZE"]),
        ({"a": "1,?", "b": "1,?"}, ["a:1,SIZE", "b:1,SIZE"]),
        ({"a": "1,unk,unk", "b": "1,unk"}, ["a:1,SIZE,SIZE", "b:1,SIZE"]),
    ],
)
def test_the_fewest_flags_are_chosen(shapes, wanted):
    assert flags_in(message(model_of(shapes)))[1::2] == wanted


def test_many_inputs_with_unnamed_dimensions_are_grouped_and_counted():
    text = message(decoder(past="?"))
    assert "34 inputs need a flag each" in text
    assert "--input-shape NAME:1,2,SIZE,4 for past_0, past_1, past_2, past_3 and 28 more." in text
    assert len(text) < 600


def test_many_different_shapes_are_cut_short_and_counted():
    text = message(model_of({f"x{index}": f"1,?,{index + 1}" for index in range(50)}))
    assert text.endswith("The next run names the other 42.")
    assert len(text) < 800
