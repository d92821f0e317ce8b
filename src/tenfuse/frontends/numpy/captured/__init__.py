"""What a function reaches without its array arguments, which a trace builds in.

`observe` learns which code a trace runs, and `bytecode` which names that code uses. `walk` follows
those names to the objects, and `watch` compares them in each call. `capture` puts this together.
"""
