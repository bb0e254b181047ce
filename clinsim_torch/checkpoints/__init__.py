"""Finding and loading other people's files: checkpoints, and word and sentence vectors."""
