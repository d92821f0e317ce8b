"""From NumPy code to the graph: run it once on stand-ins that record what is done to them."""
