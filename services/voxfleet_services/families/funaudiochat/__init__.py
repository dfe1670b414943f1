"""Fun-Audio-Chat."""
