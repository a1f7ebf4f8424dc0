"""Tables for the tests of formulas, and the comparison with a peer's fit."""

import numpy as np
import pandas as pd


def panel(rows=400, seed=0, firms=25):
    random = np.random.default_rng(seed)
    firm, year = random.integers(0, firms, rows), random.integers(2001, 2007, rows)
    a, b = random.normal(size=rows) + np.sin(firm), random.uniform(1, 9, rows)
    g, h = random.choice([*"pqr"], rows), random.choice(["no", "yes"], rows)
    linear = 0.3 * a - 0.1 * b + 0.4 * (g == "q") + 0.5 * np.cos(firm) + 0.05 * (year - 2000)
    return pd.DataFrame(
        {"firm": firm, "year": year, "a": a, "b": b, "g": g, "h": h}
        | {
            "y": np.exp(linear + random.normal(size=rows) * b / 20),
            "n": random.poisson(4 * np.exp(linear)),
            "w": random.uniform(0.5, 3, rows),
            "state": firm // 3,
        }
    )


def assert_same(model, estimates, errors, chances=None, rtol=1e-8):
    """The peer's figures are by term. Its own further terms, such as dummies, are ignored."""
    table = model.coefficients().to_pandas().set_index("term")
    for column, theirs in (("estimate", estimates), ("std_error", errors), ("p_value", chances)):
        if theirs is not None:
            slack = 1e-10 if column == "p_value" else 0
            np.testing.assert_allclose(table[column], theirs[table.index], rtol, slack)


def assert_like(model, result):
    assert_same(model, result.params, result.bse, result.pvalues)
