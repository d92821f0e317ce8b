"""What back ends share: a group's axes, nests and streaming, its launch, and a scalar printer."""
