"""Collect the models that the tests give to `check_rule` and `check_declines`."""

import contextlib
import io
import re
from collections import defaultdict
from typing import Any, NamedTuple
from unittest import mock

import onnx
import pytest

import rkpatch
from rkpatch import testing
from support import ROOT


class Case(NamedTuple):
    model: onnx.ModelProto
    opset: int | None  # of the result
    inputs: dict[str, Any]


def recorded_cases(rule_names):
    """Run the files of tests/ops that name these rules. Returns the distinct cases of each rule."""
    cases = defaultdict(dict)

    def recording(check):
        def record(rule, model, *arguments, **keywords):
            model = testing.make_model(model) if isinstance(model, str) else model
            case = Case(model, keywords.get("opset"), keywords.get("inputs") or {})
            cases[rule.name].setdefault((model.SerializeToString(), case.opset), case)
            return check(rule, model, *arguments, **keywords)

        return record

    named = re.compile(rf"\b({'|'.join(rule_names)})\b", re.IGNORECASE)
    files = [
        str(path) for path in sorted((ROOT / "tests" / "ops").rglob("test_*.py")) if named.search(path.read_text())
    ]
    recorders = {name: recording(getattr(testing, name)) for name in ("check_rule", "check_declines")}
    with (
        mock.patch.multiple(testing, **recorders),
        mock.patch.object(rkpatch, "apply", side_effect=pytest.skip.Exception("slow, and not a test of one rule")),
        contextlib.redirect_stdout(io.StringIO()) as log,
    ):
        status = pytest.main([*files, "-q", "--tb=no", "-p", "no:cacheprovider"])
    if status not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED):
        raise SystemExit(log.getvalue())
    return {name: list(cases[name].values()) for name in rule_names}
