"""What a formula may say, and the refusal of what it may not."""

import numpy as np
import pytest
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from reference.panels import panel

import foldfit
from foldfit import FoldfitWarning, InputError
from foldfit.formulas.syntax import parse

TABLE = panel(150)


def fit(formula, table=TABLE, **options):
    return foldfit.fit(table, formula=formula, **{"folds": 2} | options)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("y~-1+g*h", "y ~ 0 + g*h"),
        ("y ~ (a + b + g)^2 - a:b", "y ~ (a + b + g)**2 - a:b"),
        ("y ~ g/a + h", "y ~ g + g:a + h"),
        ("y ~ a:b + a:g", "y ~ a:b + a:g"),
        ("y ~ . - firm - state - n - w", "y ~ year + a + b + g + h"),
        ("y ~ I(2*a^2 + 1) + {-b^2}", "y ~ I(2*a**2 + 1) + I(-b**2)"),
        ("y ~ I(b > 4) + I(g == 'q')", "y ~ I(1.0*(b > 4)) + I(1.0*(g == 'q'))"),
        ("y ~ 0 + I(b > 4) + a", "y ~ 0 + I(b > 4) + a"),
        ("y ~ I(b > 4):a", "y ~ I(b > 4):a"),
        ("y ~ relevel(factor(year), ref = '2003')", "y ~ C(year, Treatment(2003))"),
        ("y ~ C(g, Treatment(reference='r'))*a", "y ~ C(g, Treatment('r'))*a"),
        ("y ~ C(year) + year:a", "y ~ C(year) + year:a"),
        ("y ~ bs(b, knots=c(3, 6))", "y ~ bs(b, knots=[3, 6])"),
        ("y ~ bs(b, df=4, degree=1)", "y ~ bs(b, df=4, degree=1)"),
        ("y ~ standardize(b) + center(a)", "y ~ standardize(b) + center(a)"),
        ("y ~ log(b, 2) + offset(a)", "I(y - a) ~ np.log2(b)"),
    ],
)
def test_columns_are_statsmodels(ours, theirs):
    result = smf.ols(theirs, TABLE).fit()
    estimates = fit(ours).coefficients()["estimate"]
    assert sorted(estimates) == pytest.approx(sorted(result.params), rel=1e-8)


def test_a_natural_spline_is_the_same_curve():
    theirs = smf.ols("y ~ 0 + cr(b, knots=[3, 5, 6])", TABLE).fit().fittedvalues.to_numpy()
    assert fit("y ~ ns(b, knots=[3, 5, 6])").predict(TABLE) == pytest.approx(theirs)


def test_a_bare_power_and_a_lost_sign_are_refused():
    with pytest.raises(InputError, match=r"Write I\(x\^2\)"):
        fit("y ~ a + a^2")
    with pytest.raises(InputError, match="loses the sign"):
        fit("I(a^2) ~ b")


def test_names():
    table = TABLE.rename(columns={"y": "yield", "a": "Sepal.Length", "b": "dose (mg)"})
    model = fit('log(yield) ~ sqrt(Sepal.Length^2) + `dose (mg)`*h + log(Q("dose (mg)"))', table)
    assert model.coefficients()["term"].to_list() == [
        "Intercept",
        "sqrt(Sepal.Length^2)",
        "dose (mg)",
        "h[T.yes]",
        'log(Q("dose (mg)"))',
        "dose (mg):h[T.yes]",
    ]


def test_the_first_level_is_the_reference():
    table = TABLE.assign(k=TABLE["firm"] % 3 * 4 + 2, g=TABLE["g"].astype("category"))
    table["g"] = table["g"].cat.reorder_categories([*"rqp"])
    assert fit("y ~ C(k) + g", table).summary["inference"]["references"] == {"k": "2", "g": "r"}


@pytest.mark.parametrize(
    "target",
    ["log(y)", "log10(y + 1)", "sqrt(y)", "I(1 / y)", "I(y^0.3)", "log(y / b)", "scale(-y)"],
)
def test_predictions_come_back_in_the_targets_units(target):
    """A saturated formula reproduces each row."""
    table = TABLE.head(12).assign(k=np.arange(12) // 2)
    table[["y", "b"]] = table.groupby("k")[["y", "b"]].transform("first")
    model = fit(f"{target} ~ C(k)", table)
    assert model.predict(table) == pytest.approx(table["y"].to_numpy())


@pytest.mark.parametrize(
    ("condition", "holds"),
    [
        ("a > 0 & b < 5 | g == 'q'", (TABLE["a"] > 0) & (TABLE["b"] < 5) | (TABLE["g"] == "q")),
        ("(a > 0) & n", (TABLE["a"] > 0) & (TABLE["n"] != 0)),
    ],
)
def test_and_and_or_are_as_in_r(condition, holds):
    slope = fit(f"y ~ I({condition})").coefficients()["estimate"][1]
    assert slope == pytest.approx(TABLE["y"][holds].mean() - TABLE["y"][~holds].mean())


def test_a_redundant_term_is_left_out_as_in_r():
    with pytest.warns(FoldfitWarning, match=r"'I\(a \+ 2\*b\)' are redundant"):
        table = fit("y ~ a + b + I(a + 2*b) + w").coefficients()
    assert table["estimate"].is_null().to_list() == [False, False, False, True, False]
    np.testing.assert_allclose(
        table.drop_nulls()[:, 1:], fit("y ~ a + b + w").coefficients()[:, 1:]
    )


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ yaer", {}, "no column 'yaer'.*Did you mean 'year'"),
        ("y ~ sqr(b)", {}, "no function 'sqr'.*Did you mean 'sqrt'"),
        ("y ~ log(a)", {}, r"log\(a\) is undefined in data row \d+: a logarithm"),
        ("log(n) ~ a", {}, "a value above 0, and is given 0"),
        ("y ~ poly(log(a), 2)", {}, "a logarithm"),
        ("y ~ log(g)", {}, "holds labels"),
        ("y ~ a", {"se": "cluster:one"}, "only one cluster"),
        ("y ~ a + state | firm", {}, "absorb 'state'"),
        ("y ~ a + I(state + year) | firm + year", {}, "absorb"),
        ("y ~ a | firm^year", {}, "whole number"),
        ("y ~ C(g, ref='x')", {}, "no level 'x'"),
        ("y ~ C(g, Sum)", {}, "no sum, Helmert"),
        ("y ~ C(g, contrasts=contr.sum)", {}, "no sum, Helmert"),
        ("y ~ C(gg, Sum)", {}, "no column 'gg'"),
        ("y ~ I(log(a) > 0)", {}, "a logarithm"),
        ("y ~ a", {"se": "cluster:firm,year,g"}, "one column or two"),
        ("y ~ a | firm", {"se": "hc3"}, "Give hc1"),
        ("y ~ C(one)", {}, "only one level"),
        ("y ~ bs(b, knots=[20])", {}, "strictly between"),
        ("y ~ poly(year, 6)", {}, "different values"),
        ("y ~ a +", {}, "cannot be read"),
        ("y ~ (a", {}, "cannot be read"),
        ("y + n ~ a", {}, "one target"),
        ("abs(y) ~ a", {}, "cannot be turned back"),
        ("y ~ 2:a", {}, "inside I"),
        ("a + b", {}, "one ~"),
        ("y ~ (.)^30", {}, "expands to over"),
        ("y ~ C(a)*C(b)", {}, "the limit is"),
        ("y ~ a", {"se": "hc9"}, "classical, robust or cluster"),
        ("y ~ a", {"se": "robust", "alpha": 1}, "a penalty"),
        ("y ~ a | g", {"loss": "huber"}, "the huber loss"),
        ("y ~ a", {"text": "g"}, "--text does not go"),
        ("y ~ a", {"k": 3}, "--k does not go"),
        ("y ~ a", {"exposure": "b"}, "needs the poisson"),
        ("y ~ a", {"target": "n"}, "needs no target"),
        (None, {"target": "y", "se": "robust"}, "--se needs --formula"),
        (None, {}, "--target, or give a --formula"),
    ],
)
def test_refusals(formula, options, message):
    with pytest.raises(InputError, match=message):
        fit(formula, TABLE.assign(one=1), **options)


@pytest.mark.parametrize(
    "call",
    [
        "open('ran', 'w')",
        "{__import__('os').mkdir('ran')}",
        "I(a.__class__())",
        "I([a for a in b])",
    ],
)
def test_nothing_is_run(call, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError):
        fit(f"y ~ {call}")
    assert not list(tmp_path.iterdir())


@given(st.lists(st.sampled_from([*"ab012~+-*:/^|(),.`'{}[]% ", "log(", "C(", "%in%"]), max_size=9))
def test_any_text_is_read_or_refused(words):
    try:
        formula = parse("y ~ " + "".join(words), available=["a", "b"])
    except InputError:
        return
    assert formula.target_column == "y"
