"""Time on all of the CPU's cores, stock and through memplan, each with its defaults.

python cpu_server.py MODEL batch=1..16 seq=1..256
"""

import os
import sys
import tempfile

import memplan
import onnxruntime
from side_by_side import parse_ranges, print_times

CPU = ["CPUExecutionProvider"]


def main(model: str, *dims: str) -> None:
    ranges = parse_ranges(dims)
    print(f"{len(os.sched_getaffinity(0))} cores")
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(MEMPLAN_CACHE=f"{folder}/cache", MEMPLAN_COMPILE="wait")
        memplan.compile(model, f"{folder}/compiled", dims=ranges)
        sessions = {
            "stock": onnxruntime.InferenceSession(model, providers=CPU),
            "compiled": memplan.Session(f"{folder}/compiled"),
            "InferenceSession": memplan.InferenceSession(model, providers=CPU),
        }
        print_times(sessions, ranges)


if __name__ == "__main__":
    main(*sys.argv[1:])
