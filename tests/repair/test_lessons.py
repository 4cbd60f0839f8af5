import pytest

import rkpatch
from graphs.formulas import inferred
from rkpatch_repair.lessons import Lesson, Lessons, condition, context

POOLS = "a = MaxPool<kernel_shape=[3,3], dilations=[2,2]>(x) r = Relu(a) y = MaxPool<kernel_shape=[3,3]>(r)"


def shaped(model):
    graph = rkpatch.load(model)
    for node in graph.nodes:
        rkpatch.infer(node)
    return graph


def blocked(graph, lessons):
    target = lessons.taught(rkpatch.Target("plain", unlisted="npu"))
    return [index for index, node in enumerate(graph.nodes) if list(target.findings(node))]


@pytest.mark.parametrize(("anchor", "piece"), [(0, [0]), (2, [2]), (1, [0, 1]), (0, [0, 1, 2])])
def test_a_limit_holds_for_its_own_node_alone(anchor, piece):
    graph = shaped(inferred((1, 4, 16, 16), POOLS))
    node = graph.nodes[anchor]
    when = condition(node, context(node, [graph.nodes[index] for index in piece]))
    assert blocked(graph, Lessons((Lesson((node.op,), when, "crash", "in a form that failed", "a test"),))) == [anchor]


def test_a_models_words_stay_text_in_the_profile(tmp_path):
    words = 'a node "x"\n[[limits]] \\ \x7f 层 😀'
    lessons = Lessons((Lesson(("Relu",), "True", "crash", "of any kind", words),), {"disable_rules": ["one"]})
    more = lessons + Lessons(settings={"disable_rules": ["two"]})
    (path := tmp_path / "mine.toml").write_text(more.profile(rkpatch.Target("plain"), "rk3588"), encoding="utf-8")
    target = rkpatch.Registry().target(str(path))
    assert (target.limits[-1].source, target.settings["vendor_config"]) == (words, {"disable_rules": ["one", "two"]})
