import rkpatch


@rkpatch.rule("Softsign")
def softsign_as_division(op, node):
    """x / (1 + |x|)"""
    (x,) = node.inputs
    return op.Div(x, op.Add(op.Abs(x), 1.0))


@rkpatch.hookimpl
def rkpatch_rules():
    return [softsign_as_division]
