"""The students, and what they learn from."""
