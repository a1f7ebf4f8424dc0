"""foldfit beside its peers: `python benchmarks/run.py [SECTION ...] [--only TEXT]`.

Needs `pip install ".[benchmark]"`, and an otherwise idle machine.
"""

import argparse
import importlib
import os
import platform
import re
import warnings
from pathlib import Path

import timing

SECTIONS = [
    "least_squares",
    "formulas",
    "linear_losses",
    "local_methods",
    "shapes",
    "processes",
    "accuracy",
    "hard_targets",
    "listings",
    "ratings",
    "forecasts",
    "prediction",
    "explanations",
    "honesty",
    "staleness",
    "large_tables",
]


def processor():
    info = Path("/proc/cpuinfo")
    text = info.read_text() if info.exists() else ""
    name = re.search(r"model name\s*: (.*)", text)
    return (name[1] if name else platform.processor()) + " with AVX-512" * ("avx512f" in text)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
    parser.add_argument("--only", default="", help="run only the rows whose name has this text")
    arguments = parser.parse_args()
    timing.ONLY = arguments.only
    warnings.simplefilter("ignore")
    print(f"{processor()}, {os.cpu_count()} cores")
    for section in arguments.sections or SECTIONS:
        print(f"\n## {section}\n", flush=True)
        importlib.import_module(section).main()
