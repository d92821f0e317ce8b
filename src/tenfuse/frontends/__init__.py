"""From the user's program to the graph: a builder, composite operations and importers."""
