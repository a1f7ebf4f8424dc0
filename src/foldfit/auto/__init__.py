"""From a table to a fitted model.

options, roles, schema, dataset    what was asked, what each column is, and the rows as numbers
families/                          the candidates, each tuned by cross-validation
contest                            the candidates' leaderboard, and the choice or blend
training                           an honest test of that whole procedure, then the refit
streaming, stored_rows             the same for tables that do not fit in memory
checks, explain                    warnings, and what the model does
fitted, file                       the result, and how it is saved
study                              one setting's whole range, for teaching
"""
