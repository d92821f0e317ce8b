"""From torch's graphs of core ATen operators to ours. Importing anything here imports torch."""
