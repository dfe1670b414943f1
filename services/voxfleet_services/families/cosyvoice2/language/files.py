"""What the language model reads besides cosyvoice2.yaml. This module does not need torch."""

from voxfleet_services.families.cosyvoice2.config import LLM_FILE

QWEN_CONFIG_FILE = "CosyVoice-BlankEN/config.json"
VOCABULARY_FILE = "CosyVoice-BlankEN/vocab.json"
MERGES_FILE = "CosyVoice-BlankEN/merges.txt"
LANGUAGE_FILES = (LLM_FILE, QWEN_CONFIG_FILE, VOCABULARY_FILE, MERGES_FILE)
