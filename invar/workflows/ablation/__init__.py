"""`invar ablate`: train variants of a recipe at equal compute, and compare them on val."""
