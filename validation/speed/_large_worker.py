"""Times one pickled task, which it reads from standard input."""

import json
import pickle
import resource
import sys
import warnings
from time import perf_counter

import um2l_cvx as um


def main() -> None:
    warnings.simplefilter("ignore")
    prepare, setting = pickle.load(sys.stdin.buffer)
    task = prepare(setting)
    print("ready", flush=True)
    start = perf_counter()
    try:
        result = task()
    except (MemoryError, um.InputError) as error:
        result = error
    report = {"seconds": perf_counter() - start}
    unit = 1 if sys.platform == "darwin" else 1024
    report["peak"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9
    found = result if isinstance(result, list) else [result]
    if isinstance(result, Exception):
        report |= {"status": type(result).__name__, "reached": False}
    elif all(isinstance(each, um.Solution) for each in found):
        bounds = [each.certificate or each.history[-1].certificate for each in found]
        report["status"] = ", ".join(sorted({str(each.status) for each in found}))
        report["reached"] = all(each.converged for each in found)
        report["objective"] = sum(each.objective for each in found)
        report["gap"] = max(each.relative_gap for each in bounds)
    print(json.dumps(report))


if __name__ == "__main__":
    main()
