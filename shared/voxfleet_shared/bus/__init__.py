"""The Redis bus. Redis holds only what can be recomputed, and every key expires or is deleted.

`dispatcher` is the gateway's end of a task queue and `consumer` the worker's. `tensors` carries
data too large for a message, and `registry` tracks workers and live calls. They all reach Redis
through `connection`, which retries during outages.
"""
