"""The training loop, with its objectives, batches, optimisers and checkpoints."""
