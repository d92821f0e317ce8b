"""Side-by-side measurements of tenfuse and its peers. Run `python -m benchmarks --help`."""
