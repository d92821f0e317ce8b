"""The back end for GPUs: a tile is a work-group, and scratch is its shared memory."""
