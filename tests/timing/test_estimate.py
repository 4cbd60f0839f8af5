import json

import pytest

import rkpatch
from graphs.formulas import inferred
from rkpatch_rknn.log_parser import read_layers, read_memory
from rkpatch_timing import Work, work_of_layer

CONVS = inferred((1, 32, 80, 80), "c = Conv<pads=[1,1,1,1]>(x, w) g = Sigmoid(c) s = Mul(c, g) y = Add(s, x)", w=(32, 32, 3, 3))  # fmt: skip
ATTENTION = inferred((1, 4, 256, 32), "k = Transpose<perm=[0,1,3,2]>(x) s = MatMul(x, k) u = Mul(s, f) p = Softmax(u) o = MatMul(p, x) y = Tanh(o)", f=0.2)  # fmt: skip
TABLE = """Network Layer Information Table
D RKNN: [10:00:00.000] 0    InputOperator   INT8 CPU \\                               (1,3,64,64)  0/0/0           0    InputOperator:x
D RKNN: [10:00:00.000] 1    ConvExSwish     INT8 NPU (1,3,64,64),(16,3,3,3),(16)      (1,16,32,32) 2000/9216/9216  13   Conv:stem
D RKNN: [10:00:00.000] 2    exSDPAttention  INT8 NPU (2,32,1,400),(2,32,1,100),...    (2,64,1,400) 0/0/0           100  exSDPAttention:a
D RKNN: [10:00:00.000] 3    Gather          INT8 CPU (30522,384),(1,64)               (1,64,384)   0/0/0           9999 Gather:words
D RKNN: [10:00:00.000] Total Internal Memory Size: 16800KB
D RKNN: [10:00:00.000] Total Weight Memory Size: 0.5KB
"""


def test_the_work_of_the_compilers_layers():
    assert list(map(work_of_layer, read_layers(TABLE))) == [
        Work(cycle=9216, lookup=16 * 32 * 32, layer=1),
        Work(byte=100 * 1024, score=2 * 400 * 100, layer=1),
        Work(cpu_element=64 * 384, layer=1),
    ]
    assert read_memory(TABLE) == {"weights": 512, "tensors": 16800 * 1024}


def test_the_report_says_where_the_time_goes():
    report = rkpatch.apply(CONVS, target="rk3588")
    facts = json.loads(report.to_json())
    assert facts["estimated_ms"] == facts["time"]["after"]["ms"] > 0
    assert set(report.time.after.kinds) == {"convolutions and products", "elementwise layers"}
    assert sum(report.time.after.layers.values()) == pytest.approx(1, abs=1e-3)
    assert "never checked on a board" in " ".join(dict(report.sections())["Time"])
    assert not report.time.after.caveats


def test_int8_and_a_faster_chip_take_less_time():
    times = [
        rkpatch.check(CONVS, target=chip, precision=precision).estimated_ms
        for chip, precision in (("rk3588", "int8"), ("rk3588", "fp16"), ("rk3566", "fp16"))
    ]
    assert times == sorted(set(times))


@pytest.mark.parametrize(
    ("model", "kind"),
    [(ATTENTION, "attention"), (inferred((1, 8, 64, 64), "y, i = TopK(x, k)", k=[2]), "layers on the CPU")],
)
def test_a_model_unlike_those_of_the_fit_is_called_so(model, kind):
    assert any(kind in caveat for caveat in rkpatch.apply(model, target="rk3588").time.after.caveats)


def test_a_chip_with_no_published_times_gets_no_milliseconds():
    report = rkpatch.apply(CONVS, target="rv1106")
    assert report.estimated_ms is None and report.time.after.kinds
    assert not any(" ms" in line for line in dict(report.sections())["Time"])
    assert rkpatch.apply(CONVS, target="vim3").time is None


def test_faulty_rates_are_a_clear_error(tmp_path):
    (profile := tmp_path / "mine.toml").write_text('format = 1\nextends = "rk3588"\n[settings.time]\nlanes = 3\n')
    with pytest.raises(rkpatch.UsageError, match=r"settings\.time"):
        rkpatch.check(CONVS, target=str(profile))


@pytest.mark.parametrize("chip", ["rk3588", "rv1106"])
def test_the_page_shows_the_time_before_and_after(chip, tmp_path):
    rkpatch.apply(CONVS, target=chip, report=(page := tmp_path / "page.html"))
    assert all(words in page.read_text() for words in ("Where the time goes", "As it came", "As patched"))
