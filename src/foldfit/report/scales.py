"""The axes of plots: when they are logarithmic, and how their numbers are written."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.ticker import FixedLocator, Formatter, NullLocator, ScalarFormatter

from foldfit.blocks.rows import Floats

_LEAST_RATIO = 8  # of the largest value to the smallest, under which a log axis changes little
_CROWDED = 0.25  # the share of a plain axis that half the values squeeze into
_LONG_TAIL = 15  # times the median size, for values that include zeros or negatives
_STRAY = 100  # times smaller than nearly all the rest
_LEAST_MARKED_RATIO, _MOST_TICKS = 5, 6
_SUFFIXES = (1e9, "bn"), (1e6, "M"), (1e3, "k")


class PlainNumbers(Formatter):
    """Ticks as 2019, 25k, 1.5M or 1,000,002. Some go unlabelled if `room` letters are too few."""

    def __init__(self, room: float = math.inf) -> None:
        self.room = room

    def __call__(self, x: float, pos: int | None = None) -> str:
        return self.format_ticks([x])[0]

    def format_ticks(self, values: Sequence[float]) -> list[str]:
        top = float(np.abs(values).max(initial=0.0))
        values = [0.0 if abs(own) < 1e-14 * top else own for own in values]
        are_round = all(math.isclose(float(f"{own:.3g}"), own, rel_tol=1e-13) for own in values)
        suffixes = _SUFFIXES if are_round and 1e4 <= top < 1e13 else ()

        def written(value: float) -> str:
            for unit, suffix in suffixes:
                if abs(value) >= unit:
                    return f"{value / unit:,g}{suffix}"
            return f"{value:,.12g}" if top >= 1e4 else f"{value:.12g}"  # a year has no comma

        labels = [written(own).replace("-", "\N{MINUS SIGN}") for own in values]
        needed = len(labels) * max(map(len, labels), default=0)
        stride, kept = max(math.ceil(needed / self.room), 1), len(labels) // 2
        return ["" if (place - kept) % stride else own for place, own in enumerate(labels)]


def log_from(values: Floats) -> float | None:
    """None, unless the values are so skewed that a plain axis would crowd them together.

    Then 0 for a log axis. One that must hold zeros or negatives is plain up to the size returned.
    """
    sizes = np.abs(values[values != 0])
    if not len(sizes):
        return None
    low, small, middle, high = np.quantile(sizes, [0, 0.05, 0.5, 1])
    if not (values > 0).all():
        return float(10 ** np.round(np.log10(middle))) if high > _LONG_TAIL * middle else None
    if high < _LEAST_RATIO * low or middle - low > _CROWDED * (high - low):
        return None
    return 0.0 if low > small / _STRAY else float(10 ** np.floor(np.log10(small)))


def is_wide(values: Floats, start: float) -> bool:
    """Whether such an axis over these values would have a few round numbers to mark."""
    return bool(np.abs(values).max() > _LEAST_MARKED_RATIO * (start or values.min()))


def _round_numbers(low: float, high: float) -> list[float]:
    """A few between two positive ends, about evenly spaced in their logarithm."""
    powers = 10.0 ** np.arange(np.floor(np.log10(low)), np.ceil(np.log10(high)) + 1)
    for steps in ((1, 2, 5), (1, 3), (1,)):
        found = [own for own in np.outer(powers, steps).ravel().tolist() if low <= own <= high]
        if len(found) <= _MOST_TICKS:
            return found
    return found[:: math.ceil(len(found) / _MOST_TICKS)]


def set_log(axes: Any, which: str, start: float | None, floor: float | None = None) -> None:
    """Apply the answer of `log_from` to the "x" or "y" axis, once it is drawn and labelled."""
    if start is None:
        return
    axis, set_scale = getattr(axes, f"{which}axis"), getattr(axes, f"set_{which}scale")
    set_scale("symlog", linthresh=start) if start else set_scale("log")
    axes.autoscale_view()
    if floor is not None:
        getattr(axes, f"set_{which}lim")(floor, None)
    low, high = axis.get_view_interval()
    if start:
        powers = start * 10.0 ** np.arange(np.log10(max(high, -low, start) / start) + 1)
        for stride in range(1, len(powers) + 1):
            some = powers[stride - 1 :: stride]
            ticks = [own for own in (*-some[::-1], 0.0, *some) if low <= own <= high]
            if len(ticks) <= _MOST_TICKS + 1:  # with zero
                break
    else:
        ticks = _round_numbers(low, high)
    axis.set_major_locator(FixedLocator(ticks))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(ScalarFormatter())  # as on a plain axis
    axis.set_label_text(f"{axis.get_label_text()} (log scale)")
