import rkpatch


@rkpatch.rule("Softsign")
def softsign_as_division(op, node):
    """x / (1 + |x|)"""
    (x,) = node.inputs
    return op.Div(x, op.Add(op.Abs(x), 1.0))


@rkpatch.hookimpl
def rkpatch_rules():
    return [softsign_as_division]


@rkpatch.rule("Mul(x, Sigmoid(x))")
def silu_as_relu(op, node, x):
    """max(x, 0), which is near x * sigmoid(x)"""
    return op.Relu(x)


import numpy


@rkpatch.rule("Squash", domain="com.example", reference=lambda x, gain: numpy.tanh(x * gain))
def squash(op, node):
    """tanh(gain * x)"""
    return op.Tanh(node.inputs[0] * node.arg("gain"))


from rkpatch.testing import check_declines, check_rule

check_rule(softsign_as_division, "(float[2,8] x) => (float[2,8] y) { y = Softsign(x) }")


@rkpatch.hookimpl
def rkpatch_targets():
    return [rkpatch.Target("mychip", operators={"Softsign": "no_kernel"}, unlisted="npu", max_opset=17)]


def too_wide(node):
    if node.op == "Conv" and node.output.shape[-1] > 4096:
        yield rkpatch.Finding(rkpatch.Severity.BLOCKER, "Conv is wider than 4096", advice="use a smaller input")


@rkpatch.hookimpl
def rkpatch_checks(target):
    return [too_wide] if target.name == "mychip" else []


def count(model: rkpatch.ModelArgument):
    """Print the number of nodes."""
    print(len(rkpatch.load(model).nodes))


@rkpatch.hookimpl
def rkpatch_commands():
    return [rkpatch.Command("count", count)]
