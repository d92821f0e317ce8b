"""How a group of stages becomes one kernel: its tiles, loop nests, scratch and modelled time."""
