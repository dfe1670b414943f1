"""A transcript, and every form that it is written in."""
