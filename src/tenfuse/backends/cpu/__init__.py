"""The back end for processors: a tile is a thread's task, and scratch a slice of its cache."""
