"""The students: one module for each family, with its settings."""
