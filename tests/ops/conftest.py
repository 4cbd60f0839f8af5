"""Record which rules pass `check_rule`, so that test_rule_list.py can name those that no test checks."""

import functools
import json
import sys
import time
from pathlib import Path

import pytest

from rkpatch import testing

FOLDERS = [
    Path(__file__).parent.with_name(name) for name in ("ops", "opset", "shapes", "speed")
]  # where rules are tested
WAIT_SECONDS = 300


class RuleRecorder:
    """A pytest plugin, since the hooks of a conftest.py see only its own folder."""

    def __init__(self, config):
        self.checked = set()  # the rules that passed in the current test
        self.finished = []  # for each test, its id and those rules
        self.expected = set()  # the ids of the tests of rules
        self.has_deselected = False
        self.is_complete = False
        # The workers of xdist are separate processes, whose temporary folders have one parent.
        is_worker = hasattr(config, "workerinput")
        self.shared = Path(config.option.basetemp).with_name("checked-rules.jsonl") if is_worker else None

    def pytest_deselected(self, items):
        self.has_deselected |= any(map(_tests_rules, items))

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, config, items):
        items.sort(key=_reads_the_record)
        files = {path for folder in FOLDERS for path in folder.rglob("test_*.py")}
        is_filtered = self.has_deselected or config.getoption("lf", False) or any("::" in arg for arg in config.args)
        self.is_complete = not is_filtered and files <= {item.path for item in items}
        self.expected = {item.nodeid for item in items if _tests_rules(item)}
        self._wrap_check_rule()

    def _wrap_check_rule(self):
        original = testing.check_rule

        @functools.wraps(original)
        def check_rule(rule, *arguments, **keywords):
            result = original(rule, *arguments, **keywords)
            self.checked.add(rule.name)
            return result

        for module in list(sys.modules.values()):  # test modules have imported it by now
            if getattr(module, "__dict__", {}).get("check_rule") is original:
                module.check_rule = check_rule

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item):
        self.checked.clear()
        result = yield
        if item.nodeid in self.expected:
            self.finished.append([item.nodeid, *self.checked])
            if self.shared:
                with self.shared.open("a", encoding="utf-8") as file:
                    file.write(json.dumps(self.finished[-1]) + "\n")
        return result

    def checked_rules(self):
        """The names of the rules that passed, once all workers have finished their tests of rules."""
        deadline = time.monotonic() + WAIT_SECONDS
        while missing := self.expected - {test for test, *_ in self._records()}:
            assert self.shared and time.monotonic() < deadline, f"these tests did not finish: {sorted(missing)[:5]}"
            time.sleep(0.2)
        return {name for _, *names in self._records() for name in names}

    def _records(self):
        if not self.shared or not self.shared.exists():
            return self.finished
        *lines, _unfinished = self.shared.read_text(encoding="utf-8").split("\n")
        return [json.loads(line) for line in lines]


def _reads_the_record(item):
    return "checked_rules" in getattr(item, "fixturenames", ())


def _tests_rules(item):
    return any(item.path.is_relative_to(folder) for folder in FOLDERS) and not _reads_the_record(item)


def pytest_configure(config):
    config.pluginmanager.register(RuleRecorder(config), "rule_recorder")


@pytest.fixture
def checked_rules(pytestconfig):
    """The names of the rules that passed `check_rule`. A test that asks for them runs last."""
    recorder = pytestconfig.pluginmanager.get_plugin("rule_recorder")
    if not recorder.is_complete:
        pytest.skip("it needs all the tests of rules: pytest tests/ops tests/opset tests/shapes tests/speed")
    return recorder.checked_rules()
