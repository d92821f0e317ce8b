"""Passes from a graph to an equal graph that costs less."""
