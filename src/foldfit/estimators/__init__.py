"""Thin scikit-learn shells: validate, call down, name the results."""
