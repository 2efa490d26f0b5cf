"""The data loader: from what `--data` names to each step's batch."""
