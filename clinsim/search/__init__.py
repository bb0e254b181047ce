"""A corpus with its queries and judgments, and the first stage whose hits a model reranks."""
