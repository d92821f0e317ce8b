"""How large a model may be. Each limit is far above what published models bring."""

# Operators, with every call of a function counted in full.
MAX_NODES = 500_000
# Subgraphs and functions inside one another.
MAX_NESTING = 32
MAX_RANK = 24
# Of one tensor with a fixed shape, so that no byte offset can overflow.
MAX_ELEMENTS = 1 << 48
# Tensors that one operator splits into, or that a sequence holds.
MAX_PARTS = 4096
