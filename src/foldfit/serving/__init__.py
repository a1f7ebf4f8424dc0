"""Using a fitted model on a new table.

applying      reading it a batch at a time, and predicting
outputs       the columns that predicting writes
surprises     how its rows are unusual
scoring       its errors, beside those of the test
explaining    each column's contribution, and similar training rows
recommending  the best items that a viewer has not rated
"""
