from voxfleet_services.llm.prompt_builder import PromptBuilder as Prompter  # SHIM

__all__ = ["Prompter"]  # SHIM
