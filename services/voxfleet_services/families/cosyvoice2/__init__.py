"""CosyVoice2: a language model that writes speech tokens, and a flow and vocoder to voice them."""
