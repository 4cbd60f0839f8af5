import importlib
import pkgutil

import rkpatch
import rkpatch_ops


def test_every_module_with_rules_is_listed():
    found = pkgutil.walk_packages(rkpatch_ops.__path__, "rkpatch_ops.")
    modules = [importlib.import_module(module.name) for module in found]
    assert set(rkpatch_ops.RULE_MODULES) == set(filter(rkpatch.rules_in, modules))
