"""Which stages share a kernel: the condition check, and the policies that choose among groups."""
