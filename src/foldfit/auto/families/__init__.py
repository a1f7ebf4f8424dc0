"""The candidate models.

catalogue     their names, and the facts about each
validation    the folds on which they are compared
members       what a fitted candidate is: a sum of parts, under a transform of the target
plain         the textbook methods that `--models` names, on the columns as `filling` encodes them
flexible      the automatic search's richer ones, built from:
  additive      a smooth effect for each column
  distance      a learned distance between rows
identifiers   shrunken effects for categories of many levels, which any candidate can add
"""
