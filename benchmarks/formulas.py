"""Formulas against pyfixest and statsmodels. foldfit's times include its test error."""

import io
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from timing import race, race_header, wanted

import foldfit

SCRIPT = """
import sys
import numpy as np, pandas as pd, statsmodels.formula.api as smf

path, formula, out = sys.argv[1:]
table = pd.read_csv(path)
fit = smf.ols(formula, table).fit()
print(fit.summary())
folds, errors = np.random.default_rng(0).permutation(len(table)) % 10, []
for fold in range(10):
    test = table[folds == fold]
    errors += list(test["y"] - smf.ols(formula, table[folds != fold]).fit().predict(test))
print("RMSE", np.sqrt(np.mean(np.square(errors))))
fit.save(out)
"""


def ours(table, formula, se):
    found = foldfit.fit(table, formula=formula, se=se).coefficients()
    return found.to_pandas().set_index("term")[["estimate", "std_error"]]


def agree(first, second):
    return len(first) == len(second) and np.allclose(first, second.loc[first.index], 1e-8, 1e-10)


def mixed(rows, numbers, levels):
    random = np.random.default_rng(0)
    x, level = random.normal(size=(rows, numbers)), random.integers(0, levels, rows)
    y = (
        x @ random.normal(size=numbers)
        + np.sin(level)
        + random.normal(size=rows) * (1 + x[:, 0] ** 2)
    )
    table = pd.DataFrame(x).add_prefix("x")
    return table.assign(g=np.array([f"g{n:02}" for n in range(levels)])[level], y=y)


def panel(name):
    import pyfixest

    random, rows = np.random.default_rng(0), 2_000_000
    firm, period = random.integers(0, 50_000, rows), random.integers(0, 200, rows)
    effects = random.normal(size=50_000)[firm] + random.normal(size=200)[period]
    x = random.normal(size=(rows, 5)) + effects[:, None] / 2
    y = x @ random.normal(size=5) + effects + random.normal(size=rows)
    table = pd.DataFrame(x).add_prefix("x").assign(firm=firm, period=period, y=y)
    formula = "y ~ x0 + x1 + x2 + x3 + x4 | firm + period"

    def theirs():
        fit = pyfixest.feols(formula, table, vcov={"CRV1": "firm"})
        return pd.concat([fit.coef(), fit.se()], axis=1)

    race(name, lambda: ours(table, formula, "cluster:firm"), {"pyfixest": theirs}, 2, agree)


def category(name, interaction):
    import statsmodels.formula.api as smf

    table = mixed(1_000_000, 10, 50)
    formula = f"y ~ {' + '.join(table.columns[:-1])} + {interaction}"

    def theirs():
        fit = smf.ols(formula, table).fit(cov_type="HC3")
        return pd.concat([fit.params, fit.bse], axis=1)

    race(name, lambda: ours(table, formula, "robust"), {"statsmodels": theirs}, 10, agree)


def command(name):
    def run(*words):
        return subprocess.check_output([sys.executable, *map(str, words)], text=True)

    def same_slope(*outputs):
        lines = (next(own for own in io.StringIO(text) if "x0:x1" in own) for text in outputs)
        return np.isclose(*(float(line.split()[1]) for line in lines), rtol=0, atol=1e-4)

    with tempfile.TemporaryDirectory() as folder:
        path, out, formula = Path(folder, "table.csv"), Path(folder, "model"), "y ~ x0*x1 + x2 + g"
        mixed(500, 3, 4).to_csv(path, index=False)
        words = "-m", "foldfit", "fit", path, "--formula", formula, "--out", out
        peers = {"statsmodels": lambda: run("-c", SCRIPT, path, formula, out)}
        race(name, lambda: run(*words), peers, 1.5, same_slope)


def main():
    race_header()
    for work, name, *rest in (
        (panel, "2M rows, 5 columns, 50,000 firms and 200 periods, clustered"),
        (category, "1M rows, 10 numbers, 50 levels, number x number, robust", "x0:x1"),
        (category, "1M rows, 10 numbers, 50 levels, number x level, robust", "x0:g"),
        (command, "the whole command on 500 rows"),
    ):
        if wanted(name):
            work(name, *rest)
