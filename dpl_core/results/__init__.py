"""What a finished job leaves: the model folder, scores and report."""
