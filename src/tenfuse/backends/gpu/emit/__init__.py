"""Turn a GPU plan into loops. No barrier is placed here: `derive_barriers` finds them."""
