"""From what `--data` names to each step's batch."""
