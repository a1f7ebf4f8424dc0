"""Why a prediction is what it is.

background    a few made-up rows that stand for the training table
hybrids       the predictions on the way from one of those to a row, a column at a time
shapley       each column's contribution
examples      three explained rows, for a report
"""
