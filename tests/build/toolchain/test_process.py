import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from rkpatch_build import Task, Toolchain, run_each
from rkpatch_build.toolchain import memory
from rkpatch_build.toolchain.process import run_process


@pytest.mark.parametrize(
    ("code", "seconds", "words"),
    [
        ("import os; print('  what():  oops', flush=True); os.abort()", 60, "crashed with SIGABRT: oops"),
        ("import time; time.sleep(60)", 0.2, "did not finish within 0.2 s"),
        ("import os; os.kill(os.getpid(), 9)", 60, "out of memory"),
        ("raise MemoryError", 60, "out of memory"),
    ],
)
def test_an_abnormal_exit_gets_a_diagnosis(code, seconds, words, tmp_path):
    ended = run_process([sys.executable, "-c", code], tmp_path, tmp_path / "log", seconds, print)
    assert words in ended.problem.cause
    assert [path.name for path in tmp_path.iterdir()] == ["log"]


def test_the_child_dies_with_a_parent_that_is_killed(tmp_path):
    code = "from pathlib import Path as P; from rkpatch_build.toolchain.process import *; run_process(['sh', '-c', 'echo up; exec sleep 60'], P(), P('log'), 60, print)"
    with subprocess.Popen([sys.executable, "-u", "-c", code], cwd=tmp_path, stdout=subprocess.PIPE) as parent:
        parent.stdout.readline()
        (child,) = psutil.Process(parent.pid).children()
        parent.send_signal(signal.SIGKILL)
    for _ in range(200):
        if not psutil.pid_exists(child.pid) or child.status() == psutil.STATUS_ZOMBIE:
            return
        time.sleep(0.05)
    pytest.fail("the child lives on")


@pytest.mark.parametrize(
    ("line", "files"),
    [
        (
            "0::/a/b",
            {"a/memory.max": 900, "a/memory.current": 500, "a/memory.stat": "file 100", "a/b/memory.max": "max"},
        ),
        (
            "4:memory:/docker/x",
            {
                "memory/memory.limit_in_bytes": 900,
                "memory/memory.usage_in_bytes": 500,
                "memory/memory.stat": "total_cache 100",
            },
        ),
    ],
)
def test_a_containers_limit_is_found(line, files, tmp_path):
    for name, content in (files | {"own": line}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    assert list(memory.cgroup_headroom(tmp_path / "own", tmp_path)) == [500]


def test_a_hang_among_many_tasks_is_a_timeout(tmp_path):
    script = tmp_path / "hang.py"
    script.write_text("import time, rkpatch_serving\nrkpatch_serving.serve(lambda _: time.sleep(60))")
    (folder := tmp_path / "0").mkdir()
    toolchain = Toolchain("any", "1", Path(sys.executable), "")
    task = Task(None, None, [], None, "fp16", toolchain, folder, folder / "log", 1, print)
    (ended,) = run_each(script, [task], [{}])
    assert "did not finish within 1 s" in ended.problem.cause
