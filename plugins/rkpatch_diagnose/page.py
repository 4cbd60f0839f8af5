"""A report as one HTML page, with no script and nothing to fetch."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import rkpatch
from rkpatch import Flag, PathLike, Report, UsageError, terminal
from rkpatch_build import BuildReport, Layer
from rkpatch_diagnose import drawing

BARS = 12
REPORT = Flag("report", "Also write the report as a page.", Path, metavar="FILE.html")


def check_page_path(page: Path, files: Sequence[Path]) -> None:
    if page.suffix.lower() not in (".html", ".htm"):  # so that it can never be one of the run's further files
        raise UsageError(f"--report writes a page, so name an .html file, not {page}. For JSON, pass --json.")
    if any(page.resolve() == file.resolve() for file in files):
        raise UsageError(f"--report names {page}, which this run also reads or writes. Give each its own file.")
    rkpatch.check_destination(page, files)


def write_page(report: Report, path: PathLike) -> None:
    """Write a report of `check`, `apply` or `build` as a page. `measure_layers=True` gives it its plot."""
    import jinja2  # here, so that other commands start quickly

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"size": _size, "some": terminal.some}
    builds = report.builds if isinstance(report, BuildReport) else []
    built = next((built for built in builds if built.layers), None)
    layers = built.layers if built else _as_planned(report)
    left = [item for item in report.obstacles if not item.mended_by]
    text = environment.get_template("page.html").render(
        report=report,
        builds=builds,
        time=report.extra.get("time"),
        left=terminal.grouped(left, lambda item: (item.why, item.advice)),
        rewrites=sorted(terminal.grouped(report.rewrites, lambda item: item.kind), key=len, reverse=True),
        is_compiled=built is not None,
        layer_count=len(layers),
        runs=drawing.runs([layer.device for layer in layers]),
        devices=_by_device(layers),
        sizes=_sizes(layers, built.bytes if built else 0)
        if not built or any(x.weight_bytes for x in layers)
        else _sizes(_as_planned(report), 0),
        plot=drawing.plot(errors) if (errors := getattr(report, "layer_errors", None)) else None,
        drawing=drawing,
    )
    with rkpatch.atomic_write(Path(path)) as file:
        file.write(text.encode(errors="replace"))


def _as_planned(report: Report) -> list[Layer]:
    """The patched graph's nodes, where the profile says that they run."""
    return [Layer(node.name, node.op, node.place, "", weight_bytes=node.weight_bytes) for node in report.placement]


def _by_device(layers: Sequence[Layer]) -> dict[str, Counter[str]]:
    devices: dict[str, Counter[str]] = defaultdict(Counter)
    for layer in layers:
        devices[layer.device][layer.op] += 1
    return dict(sorted(devices.items(), reverse=True))


def _sizes(layers: Sequence[Layer], file_bytes: int) -> dict[str, Any]:
    weights = Counter[str]()
    for layer in layers:
        weights[layer.name] += layer.weight_bytes
    weights = +weights
    bars = weights.most_common(BARS)
    if len(weights) > BARS:
        bars.append((f"{len(weights) - BARS:,} other layers", weights.total() - sum(size for _, size in bars)))
    if file_bytes > weights.total():
        bars.append(("commands for the NPU, and all else", file_bytes - weights.total()))
    return {"bars": bars, "total": max(file_bytes, weights.total()), "is_file": bool(file_bytes)}


def _size(count: int) -> str:
    return f"{count / 1e6:.2f} MB" if count >= 1e6 else f"{count / 1e3:.1f} kB" if count >= 1e3 else f"{count} B"
