"""Which voice a name means, and which text it can read."""
