"""Other losses, against statsmodels, the linear programme and the conditions for an optimum."""

from functools import partial

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from reference.linear import in_pieces, least_pinball

from foldfit import FoldfitWarning, InputError, Polynomial
from foldfit.bases import PlainTerms, Terms
from foldfit.blocks.rows import Folds, Rows
from foldfit.linear import quantile, reweighted
from foldfit.linear.loss_path import LossPath
from foldfit.linear.reweighted import fit_loss, in_memory
from foldfit.losses import parse_loss

pytestmark = pytest.mark.filterwarnings("error")
LOG = sm.families.links.Log()
FAMILIES = {
    "poisson": sm.families.Poisson(),
    "gamma": sm.families.Gamma(LOG),
    "tweedie:1.5": sm.families.Tweedie(LOG, 1.5),
    "tweedie:3": sm.families.Tweedie(LOG, 3),
}
SMOOTH = ["squared", "huber", "poisson", "gamma", "tweedie:1.5"]


def draw(rng, name, count=300, columns=3):
    x = rng.normal(size=(count, columns))
    mean = np.exp(0.5 + x[:, :3] @ [0.5, -0.3, 0.0][:columns])
    if name in ("poisson", "tweedie:1.5"):
        return x, rng.poisson(mean).astype(float)
    return x, mean * rng.gamma(4, 0.25, count)


def fit(x, y, name, alpha=0.0, weights=None, *, sample=None, passes=None, terms=None, **options):
    """Streamed, if the size of a sample is given."""
    rows, terms = Rows(x, y[:, None], weights), terms or PlainTerms(x.shape[1])
    reduce = in_pieces(rows, 3, passes) if sample else in_memory(rows)
    return fit_loss(reduce, rows.take(slice(sample)), terms, parse_loss(name), alpha, **options)


def total(found, x, y, weights=1.0):
    """The objective, from its definition."""
    predictions = found.loss.inverse_link(found.formula.predict(x)[:, 0])
    slopes, ratio = found.estimates[1:, 0], found.l1_ratio
    penalty = (1 - ratio) * slopes @ slopes + ratio * np.abs(slopes).sum()
    return (weights * found.loss.value(y, predictions)).sum() + found.alpha * penalty


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize("sample", [None, 40])
def test_deviances_agree_with_statsmodels(rng, name, sample):
    (x, y), weights = draw(rng, name), rng.uniform(0.5, 2, 300)
    theirs = sm.GLM(y, sm.add_constant(x), FAMILIES[name], var_weights=weights).fit(tol=1e-14)
    ours = fit(x, y, name, weights=weights, sample=sample)
    assert ours.estimates[:, 0] == pytest.approx(theirs.params, abs=1e-6)
    assert ours.standard_errors[:, 0] == pytest.approx(theirs.bse, rel=1e-5)
    assert ours.p_values()[1][:, 0] == pytest.approx(theirs.pvalues, abs=1e-5)


@pytest.mark.parametrize(("count", "sample"), [(21, None), (300, None), (3000, 100)])
def test_huber_agrees_with_statsmodels(rng, count, sample):
    x, y = draw(rng, "huber", count)
    y[::10] += 20
    theirs = sm.RLM(y, sm.add_constant(x)).fit(tol=1e-13, conv="coefs", maxiter=500)
    ours = fit(x, y, "huber", sample=sample)
    assert ours.estimates[:, 0] == pytest.approx(theirs.params, abs=1e-7)
    assert ours.loss.threshold == pytest.approx(1.345 * theirs.scale, rel=1e-7)
    assert np.isnan(ours.standard_errors).all()


@given(
    st.sampled_from(SMOOTH),
    st.sampled_from([(12, 20), (40, 2), (200, 6)]),
    st.sampled_from([0.1, 3.0, 300.0]),
    st.sampled_from([0.0, 0.4, 1.0]),
    st.booleans(),
    st.integers(0, 999),
)
def test_a_penalised_fit_is_stationary(name, shape, alpha, ratio, intercept, seed):
    rng = np.random.default_rng(seed)
    (x, y), weights = draw(rng, name, *shape), rng.uniform(0.5, 2, shape[0])
    found = fit(x, y, name, alpha, weights, l1_ratio=ratio, intercept=intercept)
    linear, slopes = found.formula.predict(x)[:, 0], found.estimates[1:, 0]
    curvature, working = getattr(found, "loss", parse_loss(name)).reweighted(y, linear)
    pulls = 2 * weights * curvature * (working - linear)
    left = pulls @ x - 2 * alpha * (1 - ratio) * slopes
    allowed = np.where(
        slopes, alpha * ratio * np.sign(slopes), left.clip(-alpha * ratio, alpha * ratio)
    )
    assert left == pytest.approx(allowed, abs=1e-5)
    assert abs(pulls.sum() if intercept else found.estimates[0, 0]) < 1e-5


def hard_table(rng, kind, count):
    x, y = draw(rng, "gamma", count, 4)
    if kind == "zeros":
        y *= rng.random(count) < 0.3 + 0.2 * np.tanh(x[:, 0])
    elif kind == "counts":
        y = np.round(y)
    elif kind == "discrete":
        x, y = np.round(x), np.round(y)
    elif kind == "rare":
        x[:, 3] = np.arange(count) >= count - 3
        y += 50 * x[:, 3]
    elif kind == "redundant":
        x[:, 2], x[:, 3] = x[:, 0] > 0, x[:, 0] <= 0
    elif kind == "exact":
        y = np.where(rng.random(count) < 0.8, x @ [1, 2, 3, 4], y)
    return x, y


@pytest.mark.parametrize(
    "kind", ["plain", "zeros", "counts", "discrete", "rare", "redundant", "exact"]
)
@pytest.mark.parametrize(("level", "alpha"), [(0.5, 0), (0.95, 0), (0.3, 20)])
def test_quantiles_reach_the_linear_programmes_optimum(rng, monkeypatch, kind, level, alpha):
    (x, y), weights = hard_table(rng, kind, 3000), rng.uniform(0.5, 2, 3000)
    least = least_pinball(x, y, level, weights, alpha)
    for sample, cells in [(None, 2**22), (300, 2**22), (300, 6000)]:
        monkeypatch.setattr(quantile, "MOST_CELLS", cells)
        found = fit(x, y, f"quantile:{level}", alpha, weights, sample=sample, l1_ratio=1.0)
        assert total(found, x, y, weights) == pytest.approx(least, rel=1e-7)


@given(
    st.sampled_from(["absolute", "percent"]), st.integers(1, 30), st.booleans(), st.integers(0, 999)
)
def test_small_tables_reach_it_too(name, count, intercept, seed):
    x, y = draw(np.random.default_rng(seed), name, count)
    least = least_pinball(x, y, 0.5, parse_loss(name).prices(y), intercept=intercept)
    found = fit(x, y, name, intercept=intercept)
    assert total(found, x, y) == pytest.approx(least, rel=1e-7, abs=1e-9)


@pytest.mark.parametrize("alpha", [1e-3, 5.0, 1e6])
@pytest.mark.parametrize("ratio", [0.0, 0.5])
def test_a_quantile_with_ridge_is_the_optimum_of_its_own_tangent(rng, alpha, ratio):
    """A convex objective is least where it is least with its smooth part made linear."""
    x, y = draw(rng, "gamma", 400)
    found = fit(x, y, "quantile:0.8", alpha, l1_ratio=ratio, sample=100)
    slopes = found.estimates[1:, 0]
    tangent = 2 * alpha * (1 - ratio) * slopes  # as the pull of a far row below the plane
    far_x, far_y = np.vstack([x, 5 * tangent, 0 * tangent]), np.append(y, [-1e3, 1e3])
    prices = np.append(np.ones(400), [1, 0.25])
    errors = far_y - found.formula.predict(far_x)[:, 0]
    reached = prices @ (errors * (0.8 - (errors < 0))) + alpha * ratio * np.abs(slopes).sum()
    assert reached == pytest.approx(
        least_pinball(far_x, far_y, 0.8, prices, alpha * ratio), abs=1e-5
    )


@pytest.mark.parametrize("name", ["huber", "poisson", "gamma", "absolute"])
def test_units_and_redundant_terms_change_no_prediction(rng, name):
    x, y = draw(rng, name, 301)
    odd = np.column_stack([x * [1e-9, 1e9, 1] + [0, 0, 1e6], 3 * x[:, 0], np.full(301, 0.1)])
    plain, found = fit(x, y, name), fit(odd, y, name, sample=60)
    assert found.formula.predict(odd) == pytest.approx(plain.formula.predict(x), abs=1e-6)


@pytest.mark.parametrize(
    ("name", "most"), [("poisson", 4), ("gamma", 5), ("huber", 12), ("absolute", 2)]
)
def test_a_stream_takes_few_passes(rng, name, most):
    fit(*draw(rng, name, 30_000), name, sample=5000, passes=(passes := []))
    assert len(passes) <= most


@pytest.mark.parametrize("name", ["poisson", "tweedie:1.5"])
@pytest.mark.parametrize("sample", [None, 50])
def test_separation_is_refused_and_a_penalty_mends_it(rng, name, sample):
    x, y = draw(rng, name)
    x[:, 2] = np.arange(300) < 295  # the baseline level is the rare one
    y[295:] = 0
    with pytest.raises(InputError, match=r"no finite optimum.*penalty"):
        fit(x, y, name, sample=sample)
    assert np.isfinite(fit(x, y, name, 1e-3, sample=sample).estimates).all()
    x[299, 2] = 2  # zeros on both sides hold the coefficient
    assert np.isfinite(fit(x, y, name, sample=sample).standard_errors).all()
    with pytest.raises(InputError, match="Every target is 0"):
        fit(x, 0 * y, name, 1.0, sample=sample)


@pytest.mark.parametrize("far", [-1e6, 1e6])
def test_a_zero_count_far_away_is_neither_separation_nor_overflow(rng, far):
    x, y = draw(rng, "poisson")
    x[0, 0], y[0] = far, 0
    found = fit(x, y, "tweedie:1.5").estimates
    if far < 0:
        assert found == pytest.approx(fit(x[1:], y[1:], "tweedie:1.5").estimates, abs=1e-7)
    else:
        assert -1e-4 < found[1, 0] < 0


def test_huber_tends_to_the_absolute_loss_where_most_rows_fit_exactly(rng):
    x, y = draw(rng, "gamma", 600)
    y *= rng.random(600) < 0.3
    assert fit(x, y, "huber").estimates == pytest.approx(np.zeros((4, 1)), abs=1e-7)


def test_a_fit_that_stops_short_says_so(rng, monkeypatch):
    monkeypatch.setattr(reweighted, "descend", partial(reweighted.descend, most_steps=1))
    with pytest.warns(FoldfitWarning, match="did not converge"):
        assert np.isnan(fit(*draw(rng, "poisson"), "poisson", sample=30).standard_errors).all()


class Filled(Terms):
    """Terms that fill in NaN themselves, and are penalised by their spread."""

    count = 3

    def expand(self, x):
        return np.nan_to_num(x)

    def names(self, columns):
        return columns


@pytest.mark.parametrize("name", [*SMOOTH, "absolute"])
def test_a_penalty_goes_by_the_spread_of_all_rows_under_their_own_weights(rng, name):
    (x, y), weights = draw(rng, name), rng.uniform(0.5, 2, 300)
    x[::7, 1], x[200:] = np.nan, 3 * x[200:]
    filled = np.nan_to_num(x)
    standard = filled / np.sqrt(np.cov(filled.T, aweights=weights, ddof=0).diagonal())
    found = fit(x, y, name, 30.0, weights, sample=50, terms=Filled(), l1_ratio=0.5)
    plain = fit(standard, y, name, 30.0, weights, l1_ratio=0.5)
    assert found.formula.predict(x) == pytest.approx(plain.formula.predict(standard), abs=1e-5)


def degrees(x):
    top = Polynomial(2).learn(x)
    return [top.up_to(1), top]


@pytest.mark.parametrize("name", ["huber", "poisson", "quantile:0.7"])
@pytest.mark.parametrize("ratio", [0.0, 0.7])
def test_the_exact_path_equals_refits(rng, name, ratio):
    (x, y), alphas, loss = draw(rng, name, 81), [1.0, 0.0, 30.0], parse_loss(name)
    found = LossPath(degrees(x), alphas, loss, l1_ratio=ratio).predict(Rows(x, y[:, None]), x[:5])
    fits = [fit(x, y, name, a, terms=terms, l1_ratio=ratio) for terms in degrees(x) for a in alphas]
    expected = [loss.inverse_link(own.formula.predict(x[:5])) for own in fits]
    assert found == pytest.approx(np.array(expected), rel=1e-5)


def test_a_setting_with_no_optimum_predicts_nan():
    rows = Rows(np.array([[0.0], [0], [1], [1]]), np.array([[0.0], [0], [1], [2]]))
    found = LossPath([PlainTerms(1)], [0, 1], parse_loss("poisson")).predict(rows, rows.x)
    assert np.isnan(found).all(axis=(1, 2)).tolist() == [True, False]


@pytest.mark.parametrize("name", ["huber", "poisson", "gamma", "percent", "quantile:0.9"])
def test_the_rough_path_chooses_nearly_as_well_and_ignores_test_rows(rng, name):
    (x, y), loss, folds = draw(rng, name, 900), parse_loss(name), Folds(np.arange(900) % 2, 2)
    loss = loss.scaled_to(y - y.mean(), np.ones(900))
    exact, rough = (
        LossPath(degrees(x), np.geomspace(0.1, 1e4, 6), loss, rough=rough)
        for rough in (False, True)
    )
    found = [path.predict_splits(Rows(x, y[:, None]), folds)[0] for path in (exact, rough)]
    true, guessed = (loss.value(y[::2], own[:, :, 0]).mean(axis=1) for own in found)
    assert true[guessed.argmin()] < 1.02 * true.min()
    assert guessed.min() == pytest.approx(true.min(), rel=0.05)
    y[::2] *= 10
    assert (rough.predict_splits(Rows(x, y[:, None]), folds)[0] == found[1]).all()
