"""`make bench`: speed and accuracy against a peer, as ratios within one run."""
