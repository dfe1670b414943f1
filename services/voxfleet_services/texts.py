"""Facts about tokens and text that every kind of decoder needs."""

import zlib

# Byte-level BPE spells a visible byte as itself, and the others from U+0100 upwards.
_VISIBLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_HIDDEN = [byte for byte in range(256) if byte not in _VISIBLE]
_BYTES = {chr(b): b for b in _VISIBLE} | {chr(0x100 + n): b for n, b in enumerate(_HIDDEN)}


def spelt_bytes(token: str) -> bytes:
    """What a token of a byte-level vocabulary stands for."""
    return bytes(_BYTES[character] for character in token)


def compression_ratio(text: str) -> float:
    data = text.encode()
    return len(data) / len(zlib.compress(data))
