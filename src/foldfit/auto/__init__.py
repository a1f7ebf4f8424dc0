"""The procedure, from a table to a fitted model, in this order.

options              what was asked
preparing            the usable rows as one matrix, with `checks` for warnings
clocks, series       a time in several columns; the series in a table, and their step
policy               which candidates suit a table, and every threshold of the search
tuning, contest      each candidate's best setting; their leaderboard, and the choice or blend
training             an honest test of that whole procedure, then the refit
horizons, outlook    a forecast's cut-offs and errors by distance; what the report draws of it
streaming/           blocks for tables that do not fit in memory
summary, describing  what is said of the model
study                one setting's whole range, for teaching
"""
