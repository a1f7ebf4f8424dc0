"""Blocks of rows, and who works on them: vector lanes, threads, a stream or a cluster."""
