"""Why a prediction is what it is.

background    a few made-up rows that stand for the training table
splitting     a graph's sums of effects, and the rest of it
hybrids       the predictions on the way from a background row to a row, a column at a time
shapley       each column's contribution
examples      three explained rows, for a report
"""
