"""A checkpoint's chat template, which runs in transformers' sandbox."""

from collections.abc import Sequence
from typing import Any

from jinja2 import TemplateError
from transformers.utils.chat_template_utils import render_jinja_template

from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.llm.prompt_format import Json
from voxfleet_shared.errors import InvalidRequestError, SetupError


class Template:
    def __init__(self, checkpoint: Checkpoint) -> None:
        config: Json = {}
        for name in ("special_tokens_map.json", "tokenizer_config.json", "chat_template.json"):
            config |= checkpoint.read_json(name) if checkpoint.has(name) else {}
        self.named_tokens: dict[str, str] = {
            name: token["content"] if isinstance(token, dict) else token
            for name in ("bos_token", "eos_token", "unk_token", "pad_token")
            if (token := config.get(name))
        }
        self.text = _read_text(checkpoint, config.get("chat_template"))

    def render(self, messages: Sequence[Json], tools: Sequence[Json], thinking: bool | None) -> str:
        """With `thinking` None, the template's `enable_thinking` is undefined."""
        switch = {} if thinking is None else {"enable_thinking": thinking}
        try:
            rendered = render_jinja_template(
                conversations=[list(messages)],
                tools=list(tools) or None,
                chat_template=self.text,
                add_generation_prompt=True,
                **(self.named_tokens | switch),  # type: ignore[arg-type]
            )
        except TemplateError as error:
            raise InvalidRequestError(
                f"The model's chat template refused the messages: {error}", param="messages"
            ) from None
        return rendered[0][0]  # Of the one conversation, without the places of its replies.


def _read_text(checkpoint: Checkpoint, configured: Any) -> str:
    if checkpoint.has("chat_template.jinja"):
        return (checkpoint.folder / "chat_template.jinja").read_text(encoding="utf-8-sig")
    if isinstance(configured, list):
        configured = {each["name"]: each["template"] for each in configured}.get("default")
    if not isinstance(configured, str):
        raise SetupError(f"{checkpoint.source} has no chat template; use a model tuned for chat")
    return configured
