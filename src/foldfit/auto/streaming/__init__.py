"""Tables that do not fit in memory, read a piece at a time by threads or by a cluster.

survey        the first pass: a hashed sample, and a census of all rows
passes        a later pass, which answers any number of requests for sums or stored rows
effects       passes that fit identifiers' effects to every row
fitting       choose on the sample, then refit on every row
stored_rows   training rows on disk, for neighbours and kernels to predict from
"""
