"""From an upload to windows of speech: decoding, levels, voice detection and cutting."""
