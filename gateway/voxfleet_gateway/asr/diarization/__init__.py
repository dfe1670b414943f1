"""Who spoke when: voices grouped into people, and words given to them."""
