"""Writes two synthetic tables: standards.csv, a calibration, and firms.csv, a panel."""

from pathlib import Path

import numpy as np
import polars as pl

random, folder = np.random.default_rng(0), Path(__file__).parent

dose = np.repeat([1, 2, 5, 10, 20], 3)
signal = 0.003 + 0.02 * dose + random.normal(0, 0.002, len(dose))
pl.DataFrame({"dose": dose, "signal": signal.round(4)}).write_csv(folder / "standards.csv")

# Better-run firms employ more, so a fit without their effects overstates what labour gives.
firm, year = np.divmod(np.arange(240), 6)
skill = random.normal(0, 0.5, 40)[firm]
labour, capital = np.exp(np.array([[3], [5]]) + skill + random.normal(0, 0.3, (2, 240)))
sales = labour**0.6 * capital**0.3 * np.exp(skill + 0.03 * year + random.normal(0, 0.1, 240))
amounts = {"labour": labour.round(), "capital": capital.round(), "sales": sales.round(1)}
pl.DataFrame({"firm": firm + 1, "year": year + 2018} | amounts).write_csv(folder / "firms.csv")
