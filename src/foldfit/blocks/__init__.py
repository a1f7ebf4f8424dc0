"""What every layer builds on: blocks of rows, and who works on them.

rows, spread, copies       clean rows and their splits, column statistics, and hashes of content
ranks, gathering           order statistics without a whole sort; copying many rows
paths                      what a family of models offers to the search
threads, workers           one pool of threads; pieces of a table on those or on a cluster
forks                      whether Polars still works in this process
kernels, vectors, doubled  how loops are compiled, SIMD lanes, and arithmetic to 32 digits
progress, atomic           long work announces itself, and replaces a file only when it is done
"""
