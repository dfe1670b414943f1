"""The Wyoming protocol, through which Home Assistant transcribes and speaks."""
