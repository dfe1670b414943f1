"""What the LLM families share: building prompts, running generation and parsing the output."""
