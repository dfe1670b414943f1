"""What the tests and the benchmarks share: real fleets, speech with references, and the peer."""
