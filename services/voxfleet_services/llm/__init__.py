"""What the families that decode with a language model share: prompts in, replies out."""
