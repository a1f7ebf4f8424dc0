"""Timing two ways of getting the same answer."""

import time

import numpy as np

ONLY = ""


def wanted(name):
    return ONLY in name


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*cells):
    row(*cells)
    row(*["---"] * len(cells))


def seconds(value):
    return f"{value * 1e3:.3g} ms" if value < 1 else f"{value:.3g} s"


def best_time(work, budget=1.5):
    """The result, and the least time of at least two runs (one, if they take over 10 s)."""
    time.sleep(0.2)  # the other side's idle threads spin for a moment
    times = []
    while not times or (times[0] < 10 and (len(times) < 3 or sum(times[1:]) < budget)):
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
    return result, min(times)


def close(ours, theirs, tolerance=1e-7):
    return np.allclose(ours, theirs, rtol=tolerance, atol=tolerance)


def race(name, ours, peers, target, agree=close):
    """Print how many times faster `ours` is than the fastest of `peers`, if their answers agree."""
    if not wanted(name):
        return
    ours()  # compiles, if it has to
    answer, own_time = best_time(ours)
    results = {peer: best_time(work) for peer, work in peers.items()}
    for peer, (theirs, _) in results.items():
        assert agree(answer, theirs), f"{name}: foldfit and {peer} disagree"
    peer = min(results, key=lambda peer: results[peer][1])
    ratio = results[peer][1] / own_time
    verdict = f"{target:g}x" + " (missed)" * (ratio < target) if target else ""
    row(name, seconds(own_time), peer, seconds(results[peer][1]), f"{ratio:.3g}x", verdict)


def race_header():
    header("work", "foldfit", "peer", "its time", "faster by", "target")
