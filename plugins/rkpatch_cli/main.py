"""The program's entry point."""

from __future__ import annotations

import gc
import importlib.metadata
import io
import signal
import sys


def main(arguments: list[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    if arguments[:1] == ["--version"]:
        print(f"rkpatch {importlib.metadata.version('rkpatch')}")
        sys.exit(0)
    for name in {"SIGTERM", "SIGHUP"} & set(dir(signal)):  # end as on Ctrl-C, so that nothing is left behind
        if signal.getsignal(getattr(signal, name)) is signal.SIG_DFL:
            signal.signal(getattr(signal, name), signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name may be in a script that the console lacks
        sys.stdout.reconfigure(errors="backslashreplace")
    gc.set_threshold(200_000)  # a large graph is millions of objects that all stay alive

    from rkpatch_cli.app import run  # here, so that --version need not import ONNX

    run(arguments)
