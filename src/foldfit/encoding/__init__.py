"""What each column of a table is. Cells give evidence, and the whole table decides, once.

cells      a column of a piece, parsed in every way that its cells allow
evidence   counts of what they show, which merge across pieces
guesses    from that evidence to a `spelling`, with `codes` for missing numbers
remarks    the warnings that go with those guesses
plan       every decision about a table, its rows included
reader     trying plans until one holds, in memory or in passes; and the typed columns
levels     when two cells name one level
words      text as words and figures, and which columns are text
roles      which columns predict; `deciding` makes a schema of them
schema     from typed columns to one matrix; `records` is its shortcut for a few plain rows
dataset    that matrix with its targets, weights and groups
"""
