"""The catalogue of probes: small graphs that each ask a compiler about one operator, or one form of it."""

import importlib

from rkpatch_build.probe.definitions import Probe

FAMILIES = ("elementwise", "spatial", "sequence", "tensor", "networks", "equivalent_forms", "real_sizes")


def catalogue() -> list[Probe]:
    return [probe for family in FAMILIES for probe in importlib.import_module(f"{__name__}.{family}").probes()]
