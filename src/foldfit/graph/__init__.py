"""A fitted model as a small graph of plain operations: all that predicts, and all that is saved.

nodes         the operations, and how a graph of them is evaluated
neighbours    those that look training rows up, in memory or in `stored_rows` on disk
products      the dot product of two levels' factors
terms         what a written formula is made of; its `inference` and classical intervals
building      a weighted sum of terms, as the cheapest nodes that give it
cases         the training rows that a model can point to
fitted        the graph with its schema, intervals and summary
reference     the summaries of training that new rows are compared with
file          saving and loading, with the `migration` of format 1
"""
