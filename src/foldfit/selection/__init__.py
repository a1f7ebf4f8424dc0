"""Choosing among models and judging the choice: splits, metrics, intervals and curves."""
