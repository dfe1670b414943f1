"""What the LLM families share: their backbones, building prompts and parsing the output."""
