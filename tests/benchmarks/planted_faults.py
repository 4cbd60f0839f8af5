"""Plant small faults in bundled rules, one at a time, and count those that `apply` catches on the rules' test models.

A fault is missed if, on any of those models, `apply` with the rule forced returns a wrong model with status 0.
"""

import argparse
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

import numpy as np

import rkpatch
from benchmarks.faults.planting import faulty_code, planted
from benchmarks.faults.recording import recorded_cases
from benchmarks.faults.table import FAULTS
from benchmarks.faults.witnesses import possible_witnesses, runner, unverified


def spoilt_cases(fault, rule, cases):
    """The cases in which the fault makes a model that runs and is wrong, each with the inputs that show it."""
    for case in cases:
        with planted(fault, rule):
            mutant = unverified(rule, case)
        if mutant is None or mutant == (healthy := unverified(rule, case)):
            continue
        run = runner(mutant)
        witnesses = [w for w in possible_witnesses(case, healthy) if run(w.sample) is not None and w.refutes(run)]
        if witnesses:
            yield case, witnesses


def shipped(fault, rule, case):
    """The model that `apply` returns with status 0, or None if it refuses, or if it drops or declines the rule."""
    with planted(fault, rule):
        try:
            report = rkpatch.apply(case.model, target="onnx", opset=case.opset, force=[rule.name])
        except rkpatch.Unfit:
            return None
    return report.to_onnx() if any(rule.name in rewrite.rules for rewrite in report.rewrites) else None


def judge(fault, rule, cases):
    """`caught`, `MISSED`, or `HARMLESS` for a fault that the table must not hold; and the evidence."""
    spoilt = list(spoilt_cases(fault, rule, cases))
    if not spoilt:
        return "HARMLESS", f"it makes no wrong model of its {len(cases)} test models"
    for case, witnesses in spoilt:
        if model := shipped(fault, rule, case):
            run = runner(model)
            if shown := [witness.kind for witness in witnesses if witness.refutes(run)]:
                operators = " ".join(node.op_type for node in case.model.graph.node)
                return "MISSED", f"{operators} is wrong on: {', '.join(shown)}"
    shown = list(dict.fromkeys(witness.kind for _, witnesses in spoilt for witness in witnesses))
    return "caught", f"it spoils {len(spoilt)} of {len(cases)} models, on: {', '.join(shown[:3])}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rules", nargs="*", help="default: all in the table")
    wanted = parser.parse_args().rules
    chosen = [
        (kind, fault) for kind, faults in FAULTS.items() for fault in faults if not wanted or fault.rule in wanted
    ]
    registry = rkpatch.Registry()
    rules = {rule.name: rule for rule in registry.rules if rule.bundled}
    for _, fault in chosen:
        faulty_code(fault, rules[fault.rule])  # a stale fragment fails before the slow work
    cases, verdicts = recorded_cases([fault.rule for _, fault in chosen]), []
    with registry.in_use(), np.errstate(all="ignore"):
        for kind, fault in chosen:
            verdict, evidence = judge(fault, rules[fault.rule], cases[fault.rule])
            verdicts.append(verdict)
            print(f"{verdict:8} {fault.rule} ({kind}): {evidence}", flush=True)
    print(f"{verdicts.count('caught')} of {len(verdicts)} caught")
    return "HARMLESS" in verdicts or verdicts.count("MISSED") > len(verdicts) // 25


if __name__ == "__main__":
    sys.exit(main())
