"""Files and data frames to typed columns.

sources    what DATA names: files, folders, standard input or `frames`; whole, or in `pieces`
unpacking  a file's bytes, without compression and in UTF-8
files      those bytes to cells: `text` for delimited files, `header` for where a table starts
tidy       the rows that are not data: blanks, repeated headers, totals and notes
table      cells under their names
columns    cells to numbers, dates or levels, each spelled as `numbers`, `dates` and `levels` say
codes      numbers that stand for a missing one
remarks    what was skipped or changed on the way
options    what users may say about reading, and its limits
"""
