"""Put a fault into a rule, in memory. Only the function's code changes, so the rule is still the bundled one."""

import __future__

import contextlib
import functools
import inspect
import textwrap


def faulty_code(fault, rule):
    """The function to change, and its new code. Raises LookupError if the table no longer fits the source."""
    function = rule.function
    if fault.helper:
        function = functools.reduce(getattr, fault.helper.split("."), inspect.getmodule(function))
    source = textwrap.dedent(inspect.getsource(function))
    if (count := source.count(fault.old)) != 1:
        raise LookupError(f"{function.__name__} holds {fault.old!r} {count} times, not once")
    flags, file = __future__.annotations.compiler_flag, function.__code__.co_filename
    module = compile(source.replace(fault.old, fault.new), file, "exec", flags)
    return function, next(item for item in module.co_consts if getattr(item, "co_name", "") == function.__name__)


@contextlib.contextmanager
def planted(fault, rule):
    function, code = faulty_code(fault, rule)
    healthy, function.__code__ = function.__code__, code
    try:
        yield
    finally:
        function.__code__ = healthy
