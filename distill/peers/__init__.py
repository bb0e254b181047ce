"""Other tools, measured in the same run as our models, from a Python environment of their own."""
