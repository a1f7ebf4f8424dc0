import numpy as np

KERNELS = {
    "gaussian": lambda r: np.exp(-0.5 * (r**2 - r.min() ** 2)),
    "epanechnikov": lambda r: np.maximum(1 - r**2, 0),
    "tricube": lambda r: np.maximum(1 - r**3, 0) ** 3,
    "uniform": lambda r: 1.0 * (r <= 1),
}


def distances(x, query, metric="euclidean", scales=1.0):
    if metric == "cosine":
        unit, towards = (
            v * scales / np.linalg.norm(v * scales, axis=-1, keepdims=True) for v in (x, query)
        )
        found = ((unit - towards) ** 2).sum(axis=1) / 2
        return np.where(found < 1e-28, 0, found)
    gaps = (x - query) * scales
    return np.abs(gaps).sum(axis=1) if metric == "manhattan" else np.sqrt((gaps**2).sum(axis=1))


def votes(found, k, weighting="uniform"):
    reach = np.sort(found)[k - 1]
    tied = np.abs(found - reach) <= 1e-10 * reach
    inside = (found < reach) & ~tied
    shares = inside + tied * (k - inside.sum()) / tied.sum()
    if weighting == "distance":
        return 1.0 * (found == 0) if found.min() == 0 else shares / found
    if weighting == "gaussian" and reach > 0:
        return shares * np.exp(-0.5 * (found / reach) ** 2)
    return shares


def knn(x, y, queries, k, weighting="uniform", metric="euclidean", scales=1.0, weights=1.0):
    each = (weights * votes(distances(x, q, metric, scales), k, weighting) for q in queries)
    return np.array([np.average(y, axis=0, weights=w) for w in each])


def plane_at(query, x, y, weights, penalty=0.0):
    shares = weights / weights.sum()
    centre, level, root = shares @ x, shares @ y, np.sqrt(shares)
    design = np.vstack([(x - centre) * root[:, None], np.sqrt(penalty) * np.eye(x.shape[1])])
    wanted = np.concatenate([(y - level) * root, np.zeros(x.shape[1])])
    slopes = np.linalg.lstsq(design, wanted, rcond=1e-12)[0]
    return level + (query - centre) @ slopes, shares @ (y - level - (x - centre) @ slopes) ** 2


def knn_plane(x, y, query, k):
    """Uniform weights, no ties, and at least two degrees of freedom."""
    near = np.argsort(distances(x, query))[:k]
    x, y, ones = x[near], y[near], np.ones(k)
    unexplained = plane_at(query, x, y, ones)[1] / y.var() * k / (k - x.shape[1] - 1)
    return plane_at(query, x, y, ones, np.clip(unexplained, 1e-7, 1) * x.var(axis=0).sum() / k)[0]


def kernel_regression(x, y, queries, bandwidth, kernel="gaussian", degree=0, weights=1.0):
    out = []
    for query in queries:
        found = distances(x, query, scales=1 / np.asarray(bandwidth))
        w = KERNELS[kernel](found) * weights
        if not w.any():
            out.append(np.average(y, axis=0, weights=votes(found, 1) * weights))
        elif degree:
            out.append(plane_at(0, (x - query) / bandwidth, y, w)[0])
        else:
            out.append(np.average(y, axis=0, weights=w))
    return np.array(out)
