"""Commands that span several stages of the pipeline."""
