"""Write the pages that come from the code and the profiles: python docs/generate.py"""

import re
import textwrap
from collections import defaultdict
from pathlib import Path
from runpy import run_path

import rkpatch
from rkpatch_build import all_diagnoses
from rkpatch_diagnose.explaining import sentence

NOTE = "<!-- Written by docs/generate.py. -->"
WORDS = {"npu": "NPU", "cpu": "CPU", "no_kernel": "no", "refused": "refused", "crash": "crash", "wrong": "wrong"}
TOOLKITS = {"rknn2": "rknn-toolkit2", "rknn1": "rknn-toolkit", "acuity": "acuitylite"}


def table(headings, rows):
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in lines)


def rules_page(registry):
    families = defaultdict(list)
    for rule in (rule for rule in registry.rules if rule.bundled):
        roots = dict.fromkeys(match.split("(")[0] or match.split(")")[0][1:] for match in rule.matches)
        matches = ", ".join("any" if root == "*" else root for root in roots)
        matches += " with its neighbours" * any("(" in match for match in rule.matches)
        error = "takes quantization out" if rule.dequantizes else f"{rule.tolerance:.1g}" if rule.tolerance else ""
        formula = rule.formula.replace("*", "\\*").replace("<", "\\<")
        families[rule.function.__module__].append([f"`{rule.name}`", matches, formula, error])
    headings = ["Rule", "On", "Formula", "Inexact"]
    sections = (
        f"## {module.removeprefix('rkpatch_').replace('.', ': ')}\n\n{table(headings, rows)}"
        for module, rows in sorted(families.items())
    )
    intro = "A rule is tried only where the target has a finding. `rkpatch rules` lists them in the order of trial."
    return "\n\n".join([f"# Rules\n\n{NOTE}", intro, *sections]) + "\n"


def operators_page(registry):
    releases = defaultdict(list)
    for target in registry.targets:
        if target.toolchain:
            releases[TOOLKITS[target.toolchain], target.toolkit_version].append(target)
    intro = (
        "What each chip's compiler makes of each operator, and of the forms that fare otherwise, without rkpatch. "
        "It is [measured](targets.md#probing-a-compiler), but for rknn-toolkit 1.7.5 and the forms that give a source. "
        "An operator that is "
        "not listed has no kernel. "
        "On the RV1106 and RV1103 most CPU layers [cannot run](building.md#what-fails-a-build)."
    )
    sections = (
        f"## {toolkit} {version}\n\n{table(['Operator', *(t.name for t in targets)], operator_rows(targets))}"
        for (toolkit, version), targets in sorted(releases.items(), reverse=True)
    )
    return "\n\n".join([f"# Operators\n\n{NOTE}", intro, *sections]) + "\n"


def operator_rows(targets):
    cells = defaultdict(dict)
    for target in targets:
        for op, status in target.operators.items():
            cells[op, ""][target.name] = status
        for limit in target.limits:
            for op in limit.ops if not limit.releases or target.toolkit_version in limit.releases else ():
                cells[op, limit.form + f" (source: {limit.source})" * bool(limit.source)][target.name] = limit.status
    for (op, form), statuses in sorted(cells.items()):
        label = f"… {form}" if form else f"**{op}**"
        yield [label, *(WORDS[statuses.get(t.name, t.operators.get(op, t.unlisted))] for t in targets)]


def troubleshooting_page(registry):
    intro = (
        "Search this page for the vendor's line, or let `rkpatch explain LOG` [find it](diagnosing.md). "
        "The causes and commands are for the lines that are shown; put in your own model and chip."
    )
    sections = []
    for diagnosis in all_diagnoses(registry):
        (error,) = rkpatch.explain(diagnosis.examples[0])
        heading = re.sub(r"^(?:[DEIW] )?(?:RKNN: |load_onnx: |build: |inference: )?(?:\[[\d:.]+\] )?", "", error.text)
        lines = "\n".join(diagnosis.examples)
        sections += [f"## `{textwrap.shorten(heading, 100, placeholder=' ...')}`", f"```text\n{lines}\n```"]
        sections += [
            sentence(error.cause),
            *[f"```sh\n{error.command}\n```"] * bool(error.command),
            sentence(error.advice),
        ]
    return "\n\n".join([f"# Troubleshooting\n\n{NOTE}", intro, *sections]) + "\n"


def pages():
    registry = rkpatch.Registry()
    reference = "\n\n".join(
        [f"# Reference\n\n{NOTE}", *run_path(Path(__file__).with_name("reference.py"))["sections"]()]
    )
    return {
        "reference.md": reference + "\n",
        "troubleshooting.md": troubleshooting_page(registry),
        "rules.md": rules_page(registry),
        "operators.md": operators_page(registry),
    }


if __name__ == "__main__":
    for name, text in pages().items():
        Path(__file__).with_name(name).write_text(text, encoding="utf-8")
