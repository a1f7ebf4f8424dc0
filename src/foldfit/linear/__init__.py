"""Least squares on any basis.

summary    rows -> means and cross-products, which merge; `products` is its inner loop
spectrum   a summary -> a decomposition that answers every penalty
cholesky   the usual such decomposition, without the GIL
refine     a solution -> the last digits, from residuals in double-double
direct     those steps, in order
sparse, descent   the other solvers, which share `conjugate`
formula, fit      what prediction needs, and what is known of its uncertainty
sandwich          robust and clustered covariances
indicators        the products of many levels' indicators, for fixed effects
paths, leave_out  folds, penalties, degrees and leave-one-out from shared summaries
relearned         those paths on a basis that each split learns for itself

And other losses and penalties, from the same summaries.

lasso       an absolute penalty, and its path; `active_set` is its inner loop
reweighted  any loss, by passes over the rows: `objective` poses it, `newton` solves a smooth one,
            `quantile` and `interior` a pinball, and `separation` finds those with no optimum
loss_path   folds and penalties for any loss
tuning      the best penalty along those two paths
"""
