"""A live call with no protocol: audio and commands go in, and typed events come out.

An adapter needs `session` (the commands), `config`, `items` and `events`.

Each change to a call, and the events that report it, happen in one step of the event loop. So
events are in the order of the changes, and a cancelled response can emit nothing more.
"""
