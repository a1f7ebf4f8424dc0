"""What a fitted formula can be asked: intervals, diagnostics, anova, invert and tables."""

import io

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from reference.panels import panel
from scipy.stats import t as student

import foldfit
from foldfit import FoldfitWarning, InputError, LinearRegressor, SearchCV

TABLE = panel(120, firms=8)
DOSES = np.repeat([1.0, 2, 5, 10, 20], 3)
STANDARDS = pd.DataFrame(
    {"x": DOSES, "y": 0.02 * DOSES + np.random.default_rng(0).normal(0, 0.004, 15)}
)


def fit(formula, table=TABLE, **options):
    return foldfit.fit(table, formula=formula, **{"folds": 2} | options)


@pytest.mark.parametrize("terms", ["a + g", "a + g | firm + year", "1"])
def test_intervals_and_diagnostics(terms, tmp_path):
    fit(f"log(y) ~ {terms}", weights="w").save(tmp_path / "model")
    model, dummies = (
        foldfit.load(tmp_path / "model"),
        terms.replace("| firm + year", "+ C(firm) + C(year)"),
    )
    theirs = smf.wls(f"np.log(y) ~ {dummies}", TABLE, weights=TABLE["w"]).fit()
    ends = theirs.get_prediction(TABLE, weights=TABLE["w"].to_numpy()).conf_int(obs=True)
    assert np.transpose(model.predict_interval(TABLE, 0.95)) == pytest.approx(np.exp(ends))
    assert model.predict(TABLE.iloc[0].to_dict()) == pytest.approx(np.exp(theirs.fittedvalues[:1]))
    assert len(model.predict(TABLE)) == model.score(TABLE)["rows"] == 120
    influence = sm.OLS(theirs.model.wendog, theirs.model.wexog).fit().get_influence()
    found = model.diagnostics(TABLE)["leverage", "studentized", "cooks_distance"].to_numpy().T
    expected = (
        influence.hat_matrix_diag,
        influence.resid_studentized_external,
        influence.cooks_distance[0],
    )
    assert found == pytest.approx(np.array(expected))
    assert model.summary["inference"]["influential"][0]["row"] == found[2].argmax() + 1


def test_rows_with_a_missing_cell_are_left_out():
    table = TABLE.assign(a=TABLE["a"].where(TABLE.index > 4), b=np.nan)
    model = fit("y ~ a", table)
    assert (model.summary["rows_used"], model.summary["rows_incomplete"]) == (115, 5)
    with pytest.warns(FoldfitWarning, match="blank in 5 of 120 rows"):
        assert np.isfinite(model.predict(table)).all()
    assert model.diagnostics(table)["leverage"].null_count() == 5


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (panel(120, seed=1, firms=8), "other rows"),
        (TABLE[1:], "other rows"),
        (TABLE.assign(y=np.nan), "other rows"),
        (TABLE.assign(a=TABLE["b"]), "other 'a' cells"),
    ],
)
def test_diagnostics_refuse_another_table(table, message):
    with pytest.raises(InputError, match=message):
        fit("y ~ a").diagnostics(table)


@pytest.mark.filterwarnings("ignore::foldfit.FoldfitWarning")
@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ a + g", {"se": "cluster:state"}),
        ("y ~ a + g", {"group": "state"}),
        ("y ~ a + C(year)", {"time": "state"}),
        ("n ~ a + b", {"loss": "poisson", "exposure": "b"}),
        ("n ~ a | firm", {"loss": "poisson"}),
    ],
)
def test_diagnostics_know_the_rows_that_were_left_out(formula, options, tmp_path):
    """Firm 3's, for one reason or another. The order and the file's format do not matter."""
    others = TABLE["firm"] != 3
    table = TABLE.assign(
        state=TABLE["year"].where(others), n=TABLE["n"] * others, b=TABLE["b"] * others
    )
    table[::-1].to_csv(tmp_path / "t.csv", index=False)
    found = fit(formula, table, **options).diagnostics(tmp_path / "t.csv")
    assert found["fitted"].is_not_null().to_list() == others[::-1].tolist()


@pytest.mark.parametrize(
    ("target", "far"), [("sqrt(y)", -100), ("I(y^0.3)", -100), ("asin(sqrt(y))", 100)]
)
def test_an_interval_beyond_the_targets_range_starts_at_its_end(target, far):
    model, row, end = fit(f"{target} ~ x", STANDARDS), {"x": far}, float(far > 0)
    (lower,), (upper,) = model.predict_interval(row)
    assert model.predict(row) == [end]
    assert end in (lower, upper)
    assert 0 <= lower < upper <= 1


def test_an_end_beyond_the_targets_range_is_unbounded():
    (lower,), (upper,) = fit("exp(a) ~ b").predict_interval({"b": 5}, 0.999)
    assert lower == -np.inf
    assert np.isfinite(upper)


def test_doubts_about_the_errors_reach_python_and_a_papers_table(run):
    wild = TABLE.assign(n=5 * TABLE["n"])
    for options, words in ({"se": "cluster:firm"}, "only 8 clusters"), ({}, "counts vary"):
        with pytest.warns(FoldfitWarning, match=words):
            fit("n ~ a", wild, loss="poisson", out="m", **options)
        assert words in run("show", "m", "--format", "latex").stdout


def test_a_few_counts_may_vary_by_chance():
    model = fit("n ~ 1", pd.DataFrame({"n": [1, 7, 3, 8, 2, 4]}), loss="poisson")
    assert model.summary["inference"]["pearson"] / 5 > 1.5
    assert not model.summary["warnings"]


def test_a_row_outside_a_functions_domain_is_named():
    with pytest.warns(FoldfitWarning, match="undefined in 1 of 2 rows"):
        found = fit("y ~ log(x)", STANDARDS).predict([{"x": 0.0}, {"x": 2.0}])
    assert np.isnan(found).tolist() == [True, False]


@pytest.mark.parametrize("formula", ["log(y) ~ a + g", "log(y) ~ a | firm", "log(y) ~ a | g + h"])
def test_leaving_one_out_equals_refits(formula):
    table = TABLE.head(40)
    x = smf.ols(
        formula.replace("log", "np.log").replace("| firm", "+ C(firm)").replace("|", "+"), table
    ).exog
    y, others = table["y"].to_numpy(), ~np.eye(40, dtype=bool)
    errors = [
        np.exp(x[~own] @ np.linalg.lstsq(x[own], np.log(y[own]))[0]) - y[~own] for own in others
    ]
    test = fit(formula, table, folds="loo").summary["test"]
    assert (test["rows"], test["rmse"]) == (40, pytest.approx(np.sqrt(np.mean(np.square(errors)))))


def test_leaving_one_out_in_a_search_and_a_study():
    line = foldfit.fit(STANDARDS, "y", degree=1, folds="loo").summary["leaderboard"][0]
    assert line["cv_rmse"] == pytest.approx(
        fit("y ~ x", STANDARDS, folds="loo").summary["test"]["rmse"]
    )
    assert foldfit.study(TABLE, "y", use="a", degree=[1, 2], folds="loo")["folds"] == 96


@pytest.mark.parametrize("options", [{"folds": 5}, {"group": "firm"}, {"time": "year"}])
def test_folds_from_summaries_equal_refits(options, monkeypatch):
    quick = fit("y ~ a*g + year", **options).summary["test"]
    monkeypatch.setattr("foldfit.formulas.validating.fold_sums", lambda *_: None)
    assert fit("y ~ a*g + year", **options).summary["test"]["rmse"] == pytest.approx(quick["rmse"])


def test_a_test_table():
    model = fit("log(y) ~ a", TABLE[:80], test=TABLE[80:])
    scored = model.score(TABLE[80:])
    test = model.summary["test"]
    assert test == {name: pytest.approx(scored[name]) for name in test}


@pytest.mark.parametrize(
    "options", [{"alpha": 5}, {"alpha": 5, "l1_ratio": 1}, {"loss": "quantile:0.8"}]
)
def test_other_fits_have_no_tests(options, tmp_path):
    model = fit("y ~ a + b", report=tmp_path / "page.html", **options)
    table, theirs = (
        model.coefficients(),
        LinearRegressor(**options).fit(TABLE[["a", "b"]], TABLE["y"]),
    )
    assert table["estimate"].to_list() == pytest.approx([theirs.intercept_, *theirs.coef_])
    assert table["p_value"].null_count() == 3
    assert np.less(*model.predict_interval(TABLE)).all()


def test_a_searched_model_has_no_tests():
    assert foldfit.fit(STANDARDS, "y", models="linear").coefficients()["p_value"].null_count() == 2
    search = SearchCV(LinearRegressor(), {"alpha": [0, 1e6]}).fit(STANDARDS[["x"]], STANDARDS["y"])
    assert " p " not in search.best_estimator_.summary()


@pytest.mark.parametrize(
    ("smaller", "larger"),
    [("1", "a"), ("b", "bs(b, df=4) + g"), ("year", "C(year)"), ("a | g", "a*b | g + h")],
)
def test_anova(smaller, larger):
    theirs = sm.stats.anova_lm(
        *(smf.ols(f"y ~ {own.replace('|', '+')}", TABLE).fit() for own in (smaller, larger))
    )
    expected = dict(
        zip(["f", "df", "p_value"], theirs.loc[1, ["F", "df_diff", "Pr(>F)"]], strict=True)
    )
    assert foldfit.anova(fit(f"y ~ {smaller}"), fit(f"y ~ {larger}", TABLE[::-1])) == pytest.approx(
        expected
    )


@pytest.mark.parametrize(
    ("formula", "table", "message"),
    [
        ("y ~ log(b) + a", TABLE, "not nested"),
        ("y ~ 1", TABLE, "smaller first"),
        ("y ~ b + a", TABLE[1:], "other rows: 120 and 119"),
        ("y ~ b + a", TABLE.assign(b=TABLE["w"]), "other rows"),
        ("log(y) ~ b + a", TABLE, "other rows, targets"),
    ],
)
def test_anova_refuses(formula, table, message):
    with pytest.raises(InputError, match=message):
        foldfit.anova(fit("y ~ b"), fit(formula, table))


def test_inverting_a_line_gives_fiellers_interval():
    line, readings = smf.ols("y ~ x", STANDARDS).fit(), [0.071, 0.072]
    (level, slope), c, t2 = line.params, line.cov_params().to_numpy(), student.ppf(0.975, 13) ** 2
    gap = np.mean(readings) - level
    ends = np.roots(
        [
            slope**2 - t2 * c[1, 1],
            -2 * (slope * gap + t2 * c[0, 1]),
            gap**2 - t2 * (c[0, 0] + line.scale / 2),
        ]
    )
    assert fit("y ~ x", STANDARDS).invert(readings) == pytest.approx([gap / slope, *sorted(ends)])


@pytest.mark.parametrize("formula", ["log(y) ~ log(x)", "I(y^-0.2) ~ log(x)", "y ~ poly(x, 2)"])
def test_inverting_undoes_the_intervals(formula):
    model = fit(formula, STANDARDS.assign(w=DOSES**-2), weights="w")
    x, lower, upper = model.invert(0.08)
    rows = pd.DataFrame({"x": [x, lower, upper], "w": x**-2})
    below, above = model.predict_interval(rows, 0.95)
    assert [model.predict(rows)[0], above[1], below[2]] == pytest.approx([0.08] * 3)


def test_inverting_refuses():
    with pytest.raises(InputError, match="not monotonic"):
        fit("y ~ poly(x, 2)", STANDARDS.assign(y=(DOSES - 8) ** 2)).invert([9])
    with pytest.raises(InputError, match="one column"):
        fit("y ~ a + b").invert([1])


def test_the_commands(run):
    STANDARDS.to_csv("c.csv", index=False)
    printed = run("fit", "c.csv", "--formula", "y ~ x", "--se", "robust", "--folds", "loo").stdout
    assert all(own in printed for own in ("robust (HC3)", "R²", "F ", "RMSE", "95% from"))
    assert run("predict", "c.foldfit", "c.csv", "--interval", 0.95).stdout.count("\n") == 16
    assert "x = 3.5" in run("invert", "c.foldfit", "--y", "0.071,0.072").stdout
    assert "takes numbers" in run("invert", "c.foldfit", "--y", "high", code=2).stderr
    table = pd.read_csv(io.StringIO(run("show", "c.foldfit", "--format", "csv").stdout))
    pd.testing.assert_frame_equal(
        table, foldfit.load("c.foldfit").coefficients().to_pandas(), check_dtype=False
    )


def test_names_stay_text_and_a_slip_is_named(run, tmp_path):
    name = r"=<b>|_&\input{x}"
    table = STANDARDS.assign(y=STANDARDS["y"].where(STANDARDS.index != 6, 1.0))
    table.rename(columns={"x": name}).to_csv("c.csv", index=False)
    assert "rows: 7 (" in run("fit", "c.csv", "--formula", "y ~ .", "--report", "r.html").stdout
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert "<b>" not in page
    assert all(own in page for own in ("Normal quantile", "leverage", "influential"))
    for kind, text in {
        "csv": "'=<b>",
        "markdown": r"=\<b\>\|\_\&\\input\{x\}",
        "latex": r"\_\&\textbackslash{}input\{x\}",
    }.items():
        assert text in run("show", "c.foldfit", "--format", kind).stdout
