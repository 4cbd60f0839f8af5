import pytest
from hypothesis import given
from hypothesis import strategies as st

from rkpatch.testing import check_declines, check_rule, make_model
from rkpatch_opset import meanings
from rkpatch_opset.general import respell


@pytest.mark.parametrize("opset", [9, 11, 13])
@pytest.mark.parametrize(
    ("body", "shape"),
    [
        ("y = ReduceMean<keepdims=0>(x, last)", "2,3"),
        ("y = Unsqueeze(x, last)", "2,3,5,1"),
        ("y = Pad(x, pads, k)", "2,4,7"),
        ("y, z = Split<axis=-1, num_outputs=2>(x)", "2,3,3"),
        ("y = Reshape<allowzero=1>(x, last)", "30"),
        ("y = AveragePool<kernel_shape=[2], dilations=[1]>(x)", "2,3,4"),
    ],
)
def test_respell(body, shape, opset):
    model = make_model(
        f"(float[2,3,5] x) => (float[{shape}] y) {{ {body} }}", 22, last=[-1], pads=[0, 1, 1, 0, 0, 1], k=2.0
    )
    assert check_rule(respell, model, opset=opset).opset_import[0].version == opset


@pytest.mark.parametrize(
    ("body", "because"),
    [
        ('y = Pad<mode="wrap">(x, pads)', "no mode wrap"),
        ("y = AveragePool<kernel_shape=[2], dilations=[2]>(x)", "no dilations"),
        ("y = Softmax<axis=1>(x)", "changed its meaning"),
        ("y = Gelu(x)", "has no Gelu"),
    ],
)
def test_respell_declines(body, because):
    check_declines(respell, make_model(f"(float[2,3,5] x) => (y) {{ {body} }}", 22, pads=[0] * 6), because, opset=11)


@given(st.sampled_from(["Softmax", "LogSoftmax", "Hardmax"]), st.integers(-3, 2), st.permutations([11, 13]))
def test_softmax_keeps_its_meaning(name, axis, opsets):
    model = make_model(f"(float[2,3,4] x) => (float[2,3,4] y) {{ y = {name}<axis={axis}>(x) }}", opsets[0])
    check_rule(meanings.softmax_across_13, model, opset=opsets[1])
    check_declines(meanings.softmax_across_13, model)


@pytest.mark.parametrize(("source", "mode", "opset"), [(20, "cubic", 16), (20, "nearest", 19), (16, "bilinear", 20)])
def test_grid_sample_modes(source, mode, opset):
    text = f'(float[1,2,4,4] x, float[1,3,3,2] g) => (float[1,2,3,3] y) {{ y = GridSample<mode="{mode}">(x, g) }}'
    check_rule(meanings.grid_sample_across_20, make_model(text, source), opset=opset)
    check_declines(meanings.grid_sample_across_20, make_model(text, source))
