"""Least squares on any basis.

summary    rows -> means and cross-products, which merge
spectrum   a summary -> a decomposition that answers every penalty
refine     a solution -> the last digits, from residuals in double-double
direct     the three above, in order, with `sparse` and `descent` as alternatives
paths      folds, penalties and degrees from shared summaries
"""
