"""Turn a plan into loops for a processor with vector registers."""
