"""`read_table`, but a piece at a time, as a stream is read."""

import polars as pl

from foldfit.auto.options import split_reading
from foldfit.encoding.plan import Plan
from foldfit.encoding.reader import read_pieces
from foldfit.tables.sources import Source


def in_pieces(data, size, **options):
    """The typed table and the warnings."""
    source = Source(data, split_reading(options)[0])

    def ask(header):
        return Plan(header, dict.fromkeys(header.names), source.reading)

    with source.pieces(size) as pieces:
        plan, found, parts = read_pieces(pieces, ask, source.name, in_memory=False)
        warnings = plan.conclude(found)[1]
        return pl.concat([part.typed(plan) for part in parts]), warnings
