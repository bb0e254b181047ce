"""The parts of training that every PyTorch family shares."""
