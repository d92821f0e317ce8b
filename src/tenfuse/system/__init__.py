"""The machine that tenfuse runs on: its processor, its C compiler and its files."""
