import itertools
import math

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rkpatch
from rkpatch.testing import make_model
from support import dims, ops_of, random_feeds, session


def model_of(body, shape=(1, 4, 2, 6), opset=13, **weights):
    model = make_model(f"(float{dims(shape)} x) => (y) {{ {body} }}", opset, **weights)
    return onnx.shape_inference.infer_shapes(model, strict_mode=True)


def assert_holds_for_any_batch(model, target="onnx"):
    patched = rkpatch.apply(model, target=target, batch_agnostic=True).to_onnx()
    onnx.checker.check_model(patched, full_check=True)
    assert patched.graph.output == model.graph.output
    assert not {"Shape", "Flatten"} & set(ops_of(patched))
    del patched.graph.value_info[:]
    for value in (*patched.graph.input, *patched.graph.output):
        value.type.tensor_type.ClearField("shape")
    for count in (1, 5):
        samples = [random_feeds(model, seed) for seed in range(count)]
        (got,) = session(patched).run(None, {"x": np.concatenate([sample["x"] for sample in samples])})
        singles = [session(model).run(None, sample)[0] for sample in samples]
        joins = (np.concatenate(singles, axis) for axis in range(got.ndim))
        assert any(got.shape == join.shape and np.allclose(got, join, atol=1e-5) for join in joins)


# fmt: off
CASES = {
    "literal batch": model_of("y = Reshape(x, s)", s=[1, 48]),
    "merged samples": model_of("r = Reshape(x, s) y = Softmax(r)", s=[1, -1]),
    "copied size": model_of("y = Reshape(x, s)", s=[0, 0, -1]),
    "flatten": model_of("f = Flatten(x) y = Gemm<transB=1>(f, w, b)", w=(3, 48), b=(1, 3)),
    "squeezed": model_of("s = Squeeze(x) m = Mul(s, w) p = Softmax<axis=0>(m) y = Unsqueeze(p, a)", w=(4, 1, 1), a=[0]),
    "indexed": model_of("g = Gather(x, i) y = Relu(g)", i=0),
    "vector": model_of("r = Reshape(x, s) p = Softmax(r) y = MatMul(p, w)", s=[48], w=(48, 3)),
    "heads": model_of("r = Reshape(x, s) t = Transpose<perm=[0,2,1]>(r) m = MatMul(r, t) y = Add(m, w)", s=[4, 2, 6], w=(4, 2, 2)),
    "time first": model_of("t = Transpose<perm=[3,0,1,2]>(x) r = Reshape(t, s) y = Gemm(r, w)", s=[6, 8], w=(8, 3)),
    "class token": model_of("y = Concat<axis=1>(token, x)", token=(1, 1, 2, 6)),
    "constant query": model_of("y = MatMul(q, x)", q=(1, 4, 5, 2)),
    "resize sizes": model_of('y = Resize<mode="linear">(x, "", "", s)', s=[1, 4, 7, 11]),
    "expand": model_of("m = ReduceMean<axes=[2,3]>(x) y = Expand(m, s)", s=[1, 4, 2, 6]),
    "expand the batch axis": model_of("y = Expand(x, s)", s=[3, 4, 2, 6]),
    "slice over the batch": model_of("y = Slice(x, a, b)", a=[0, 1], b=[1, 3]),
    "siamese": model_of("n = Neg(x) c = Concat<axis=0>(x, n) v = Conv(c, w) a, b = Split(v) y = Sub(a, b)", w=(4, 4, 1, 1)),
    "frames as a batch": model_of("t = Transpose<perm=[1,0,2,3]>(x) y = Conv(t, w)", w=(3, 1, 1, 1)),
    "lstm": model_of('l = LSTM<hidden_size=2>(x, w, r, "", "", h, c) y = Reshape(l, s)', (1, 1, 3),
                     w=(1, 8, 3), r=(1, 8, 2), h=(1, 1, 2), c=np.zeros((1, 1, 2)), s=[1, 2]),
}
# fmt: on


@pytest.mark.parametrize("name", CASES)
def test_batches_equal_their_samples(name):
    assert_holds_for_any_batch(CASES[name])


@pytest.mark.parametrize("target", ["vim3", "rk3399pro"])
def test_it_runs_unasked_for_targets_that_calibrate_in_batches(target):
    model = CASES["literal batch"]
    assert [item.mended_by for item in rkpatch.check(model, target=target).obstacles if "batch" in item.why] == [
        ["batch"]
    ]
    assert rkpatch.check(rkpatch.apply(model, target=target).to_onnx(), target=target).ok
    assert not rkpatch.check(model, target="rk3588").obstacles


@pytest.mark.parametrize("body", ["m = ReduceMean<axes=[0]>(x)", "m = Softmax<axis=0>(x)", "m = ReduceMax(x)"])
def test_the_node_where_samples_mix_is_named(body):
    with pytest.raises(rkpatch.Unfit) as failure:
        rkpatch.apply(model_of(f"[culprit] {body} y = Sub(x, m)"), target="vim3")
    (obstacle,) = failure.value.report.obstacles
    assert (obstacle.node, "samples mix" in obstacle.why) == ("culprit", True)


SHAPES = [
    s for rank in (1, 2, 3, 4) for s in itertools.product((1, 2, 3, 4, 6, 12, 24), repeat=rank) if math.prod(s) == 24
]


@given(st.data())
def test_random_chains_of_moves(data):
    shape, lines, weights = (1, 2, 3, 4), [], {}
    for step in range(data.draw(st.integers(2, 6))):
        source, result = f"t{step}" if step else "x", f"t{step + 1}"
        kind = data.draw(st.sampled_from(["Reshape", "Reshape", "Transpose", "Mul", "Softmax", "MatMul"]))
        if kind == "Reshape":
            shape = data.draw(st.sampled_from(SHAPES))
            weights[f"w{step}"] = list(shape)
        elif kind == "Transpose":
            perm = data.draw(st.permutations(range(len(shape))))
            kind, shape = f"Transpose<perm={list(perm)}>", tuple(shape[axis] for axis in perm)
        elif kind == "Softmax":
            kind += f"<axis={data.draw(st.sampled_from([axis for axis, size in enumerate(shape) if size > 1]))}>"
        else:
            weights[f"w{step}"] = (
                (shape[-1],) * 2 if kind == "MatMul" else tuple(data.draw(st.sampled_from([1, n])) for n in shape)
            )
        lines.append(f"{result} = {kind}({source}{f', w{step}' * (f'w{step}' in weights)})")
    assert_holds_for_any_batch(model_of(" ".join([*lines, f"y = Tanh({result})"]), (1, 2, 3, 4), **weights))
