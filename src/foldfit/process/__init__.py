"""Gaussian process regression on arrays.

covariance   the kernel exp(-distance^exponent), as compiled loops
likelihood   its gradient for a block of rows
embedding    where rows are placed, learned by the marginal likelihood
patches      exact fits to overlapping parts of the rows, whose coefficients are stored
chains       a process along one coordinate, in linear time
components   a sum of those, for forecasts
"""
