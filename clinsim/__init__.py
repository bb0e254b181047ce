"""Score clinical sentence pairs with a compressed model."""

__version__ = "0.1.0"
