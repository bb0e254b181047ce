"""What every PyTorch model shares: loading checkpoints, and training."""
