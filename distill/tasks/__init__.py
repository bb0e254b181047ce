"""The kinds of evidence that a study can have. Each has a `Task` that reads it, and an evaluator that chooses by it."""
