"""Reading and writing data: shards of rendered pairs, and real recordings."""
