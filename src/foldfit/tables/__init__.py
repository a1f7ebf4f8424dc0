"""Files and data frames to typed columns.

sources    what DATA names: files, folders, standard input or frames, whole or in pieces
text       delimited text to cells; `header` finds where the table starts
tidy       the rows that are not data: blanks, repeated headers, totals and notes
table      cells whose columns are typed on request
numbers, dates, levels    how each kind of column is spelled
"""
