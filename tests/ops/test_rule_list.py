import importlib
import pkgutil

import rkpatch
import rkpatch_ops


def test_every_module_with_rules_is_listed():
    found = pkgutil.walk_packages(rkpatch_ops.__path__, "rkpatch_ops.")
    modules = [importlib.import_module(module.name) for module in found]
    assert set(rkpatch_ops.RULE_MODULES) == set(filter(rkpatch.rules_in, modules))


def bundled_rules():
    return [rule for rule in rkpatch.Registry().rules if rule.bundled]


def test_every_bundled_rule_has_its_own_name_and_a_formula():
    rules = bundled_rules()
    assert len({rule.name for rule in rules}) == len(rules)
    assert [rule.name for rule in rules if not rule.formula] == []


def test_every_bundled_rule_passes_check_rule_in_some_test(checked_rules):
    assert sorted({rule.name for rule in bundled_rules()} - checked_rules) == []
