"""Slow, obvious twins of the fast paths, written from the definitions."""
