"""Make an input and the output that replaces it one buffer. `keep_state` is the pass."""
