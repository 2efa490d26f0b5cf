"""Plumbing that the rest shares: files, output folders, the cache and progress."""
