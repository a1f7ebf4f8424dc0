"""Tables that do not fit in memory, read a piece at a time by threads or by a cluster.

survey    the first pass: a hashed sample, and a census of all rows
passes    a later pass, which answers any number of requests at once
blocks    the rows as a family sees them, whose every question is such a request
rematch   a second trial for factors, which a sample would sell short
fitting   choose on the sample, then fit to every row
"""
