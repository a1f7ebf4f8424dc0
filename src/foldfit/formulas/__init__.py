"""A model that the user writes down, with the inference that searching would spoil.

request     the options that go with one, such as the kind of standard errors
syntax      text -> terms of factors, by formulaic's parser. Nothing in a formula is run
table       the complete rows that it needs, as blocks; their `census` gives the schema
factors     an expression -> nodes; `curves` has the polynomials and splines
design      terms -> the columns of the design matrix, with their names
estimating  the coefficients, and which terms the rows cannot tell apart
inferring   their covariance, the usual tests, and the influence of each row
validating  the cross-validated error
fitting     those steps, in order
diagnosing, comparing, inverting   what a fitted formula can be asked
"""
