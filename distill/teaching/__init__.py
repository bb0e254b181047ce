"""How a student learns from its teachers: matching their vectors, layers and scores."""
