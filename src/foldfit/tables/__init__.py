"""Files and data frames to cells under their names.

sources    what DATA names, in `pieces` that can each be read alone
unpacking  a file's bytes, without compression and in UTF-8
text       those bytes to cells, by the `layout` of their head; or `workbooks`, or `frames`
header     where a table starts, and what its columns are called
table      a piece's cells
ledger     its rows that may not be data, which `tidy` and `totals` judge for the whole table
numbers    how people write them, and `dates`
options    what users may say about reading, and its limits
"""
