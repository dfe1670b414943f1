"""The Redis bus. Redis holds only what can be recomputed, and every key expires or is deleted.

`dispatcher` is the gateway's end of a queue and `consumer` the worker's. `tensors` carries what is
too large for a message, and `registry` says which workers exist.
"""
