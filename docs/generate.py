"""Write the pages that come from the code and the profiles: python docs/generate.py"""

import re
import textwrap
from collections import defaultdict
from pathlib import Path
from runpy import run_path

import rkpatch
from rkpatch_build import all_diagnoses
from rkpatch_diagnose.explain_log import sentence

NOTE = "<!-- Written by docs/generate.py. -->"
WORDS = {"npu": "NPU", "cpu": "CPU", "no_kernel": "no", "refused": "refused", "crash": "crash", "wrong": "wrong"}
PREFIX = r"^(?:[DEIW] )?(?:(?:RKNN|RKNNAPI|load_onnx|build|config|init_runtime|inference): )?(?:\[[\d:.]+\] )?"
TOOLKITS = {"rknn2": "rknn-toolkit2", "rknn1": "rknn-toolkit", "acuity": "acuitylite"}


def table(headings, rows):
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in lines)


def rules_page(registry):
    families = defaultdict(list)
    for rule in (rule for rule in registry.rules if rule.bundled):
        roots = dict.fromkeys(match.split("(")[0] or match.split(")")[0][1:] for match in rule.matches)
        matches = ", ".join("any" if root == "*" else root for root in roots)
        if any("(" in match for match in rule.matches):
            matches += " with its neighbours"
        error = "removes quantization" if rule.dequantizes else f"{rule.tolerance:.1g}" if rule.tolerance else ""
        formula = rule.formula.replace("*", "\\*").replace("<", "\\<")
        families[rule.function.__module__].append([f"`{rule.name}`", matches, formula, error])
    headings = ["Rule", "On", "Formula", "Inexact"]
    sections = (
        f"## {module.removeprefix('rkpatch_').replace('.', '/')}\n\n{table(headings, rows)}"
        for module, rows in sorted(families.items())
    )
    intro = (
        "A rule is tried only on a node that the target does not support, or does not run well. "
        "Those under `speed` are tried everywhere, and stay where they [save time](speed.md#faster-forms). "
        "`rkpatch rules` lists the rules in the order in which they are tried. Each heading is a file of a plugin."
    )
    return "\n\n".join([f"# Rules\n\n{NOTE}", intro, *sections]) + "\n"


def operators_page(registry):
    releases = defaultdict(list)
    for target in registry.targets:
        if target.toolchain:
            releases[TOOLKITS[target.toolchain], target.toolkit_version].append(target)
    intro = (
        "Which operators each chip's compiler supports without rkpatch. A row that starts with … is a special case of "
        "the operator above it. The data is [measured](targets.md#probing-a-compiler), except for rknn-toolkit 1.7.5 "
        "and the rows that give a source. An operator that is not listed is unsupported. "
        "On the RV1106, the RV1103 and their B versions most CPU layers [cannot run](building.md#what-fails-a-build)."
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
                form = f"{limit.form} (source: {limit.source})" if limit.source else limit.form
                cells[op, form][target.name] = limit.status
    for (op, form), statuses in sorted(cells.items()):
        label = f"… {form}" if form else f"**{op}**"
        yield [label, *(WORDS[statuses.get(t.name, t.operators.get(op, t.unlisted))] for t in targets)]


def troubleshooting_page(registry):
    intro = (
        "Search this page for the vendor's line, or let `rkpatch explain LOG` [find it](diagnosing.md). "
        "The causes and commands are for the lines that are shown; put in your own model and chip. "
        "A source such as `owner/name#1` is a thread on GitHub. Many threads have only users' answers, or only show "
        "the line; the advice is then rkpatch's own. No advice was tried on a board."
    )
    sections = []
    for diagnosis in all_diagnoses(registry):
        (error,) = rkpatch.explain(diagnosis.examples[0])
        heading = re.sub(PREFIX, "", error.text)
        lines = "\n".join(diagnosis.examples)
        sections += [f"## `{textwrap.shorten(heading, 100, placeholder=' ...')}`", f"```text\n{lines}\n```"]
        sections.append(sentence(error.cause))
        if error.command:
            sections.append(f"```sh\n{error.command}\n```")
        sections.append(sentence(error.advice))
        if error.source:
            sections.append(f"Source: {error.source}.")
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
