"""Runs compiled models. It imports no compiler phase, so a saved model loads fast."""
