"""The oracle leaves the caller's process as it found it, and says what is wrong with it."""

import multiprocessing
import os
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import psutil
import pytest
from helpers import X8, Y8

import um2l_cvx as um
from um2l_cvx._base import memory
from um2l_cvx.oracle import program_value
from um2l_cvx.oracle.conic import backends

PATIENCE = 120  # seconds after which a process is taken to hang
PROBLEM = um.LMNNProblem.from_labels(X8, Y8)


def test_solves_on_several_threads_never_touch_the_warning_filters(monkeypatch):
    gmkl = um.GMKLProblem([um.rbf_kernel(X8), um.linear_kernel(X8)], Y8)

    def work(_):
        assert um.solve(PROBLEM, "exact").status == "optimal"
        return program_value(gmkl, gmkl.start())

    work(0)  # imports may add filters of their own
    callers, enter = [], warnings.catch_warnings.__enter__

    def spy(self):
        callers.append(sys._getframe(1).f_globals["__name__"])
        return enter(self)

    before = list(warnings.filters)
    monkeypatch.setattr(warnings.catch_warnings, "__enter__", spy)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, range(6)))
    assert warnings.filters == before
    assert not [name for name in callers if name.startswith("um2l_cvx")]


def test_an_inaccurate_conic_solve_gives_only_our_warning():
    with pytest.warns(um.ConvergenceWarning) as caught:
        um.solve(PROBLEM, "scs", max_iter=5)
    assert [each.category for each in caught] == [um.ConvergenceWarning]


@pytest.mark.skipif(os.name != "posix", reason="sends a POSIX signal")
def test_ctrl_c_inside_scs_reaches_the_caller():
    code = """
import os, signal, threading, time, scs, um2l_cvx as um
solve, solving = scs.solve, threading.Event()
def endless(*given, **options):
    solving.set()
    return solve(*given, **options | {"eps_abs": 0, "eps_rel": 0, "max_iters": 10**9})
def interrupt():
    solving.wait()
    time.sleep(0.5)
    os.kill(os.getpid(), signal.SIGINT)
scs.solve = endless
signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Thread(target=interrupt, daemon=True).start()
try:
    um.solve(um.GNMDSProblem([[0, 1, 2], [1, 2, 3], [3, 0, 1], [2, 3, 0], [0, 2, 1]]), "scs")
except KeyboardInterrupt:
    print("the caller was interrupted")
"""
    printed = subprocess.check_output([sys.executable, "-c", code], text=True, timeout=PATIENCE)
    assert "the caller was interrupted" in printed


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_a_forked_worker_starts_its_own_child_and_can_end():
    code = """
import multiprocessing, concurrent.futures as futures
from um2l_cvx.oracle.conic import backends
backends._IDLE_SECONDS = 3600
def work(number):
    return backends.call_in_child(abs, number, timeout=100)
work(-1)
with futures.ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
    print(pool.submit(work, -7).result())
print(work(-8))
"""
    printed = subprocess.check_output([sys.executable, "-c", code], text=True, timeout=PATIENCE)
    assert printed.split() == ["7", "8"]


def test_the_child_ends_when_its_parent_is_terminated():
    code = """
import os, time
from um2l_cvx.oracle.conic.backends import call_in_child
def busy(seconds):
    print(os.getpid(), flush=True)
    time.sleep(seconds)
call_in_child(busy, 3600, timeout=3600)
"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-c", code], text=True, **pipes) as parent:
        child = psutil.Process(int(parent.stdout.readline()))
        parent.terminate()
        try:
            parent.communicate(timeout=PATIENCE)  # the pipe closes once the child is gone too
        except subprocess.TimeoutExpired:
            child.kill()
            pytest.fail("The child outlived its parent.")


@pytest.mark.parametrize(
    ("membership", "files", "limits"),
    [
        ("0::/", {"memory.max": "700\n"}, [700]),
        ("0::/a/b", {"a/b/memory.max": "max\n", "a/memory.max": "500\n"}, [500]),
        ("5:cpu:/c\n4:memory:/a", {"memory/a/memory.limit_in_bytes": "300\n"}, [300]),
        ("4:memory:/docker/hidden", {"memory/memory.limit_in_bytes": "200\n"}, [200]),
        (None, {}, []),
    ],
    ids=["version 2", "nested", "version 1", "version 1 in a container", "not Linux"],
)
def test_memory_limits_of_control_groups(tmp_path, membership, files, limits):
    contents = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    contents |= {"proc/self/cgroup": membership} if membership else {}
    for name, text in contents.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert memory.cgroup_limits(tmp_path) == limits


@pytest.mark.parametrize(("groups", "limit"), [([], 500), ([4000, 600], 300)])
def test_the_memory_limit_is_half_of_the_least(monkeypatch, groups, limit):
    monkeypatch.delattr(os, "sysconf", raising=False)  # as on Windows
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=1000))
    monkeypatch.setattr(memory, "cgroup_limits", lambda root: groups)
    monkeypatch.setattr(backends, "total_memory", memory.total_memory.__wrapped__)
    assert backends.memory_limit() == limit


def test_a_back_end_that_cannot_be_imported_is_reported_as_that(monkeypatch):
    um.solve(PROBLEM, "exact")
    monkeypatch.setitem(sys.modules, "clarabel", None)
    with pytest.raises(ImportError, match=r"clarabel cannot be imported.*pip install"):
        um.solve(PROBLEM, "clarabel")
    solution = um.solve(PROBLEM, "exact")
    assert (solution.status, solution.solver) == ("optimal", "scs")
    assert "clarabel cannot be imported" in solution.notes[0]
