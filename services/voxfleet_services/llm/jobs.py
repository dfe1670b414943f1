"""What each kind of task asks of a language model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from voxfleet_services.engines.engine import Prompt
from voxfleet_services.llm.prompter import Prompter, Rows
from voxfleet_services.llm.reply import ReplyReader
from voxfleet_services.llm.transcript import TranscriptReader
from voxfleet_shared.chat import ChatTask
from voxfleet_shared.errors import InvalidRequestError
from voxfleet_shared.messages import Delta, Finish, Sampling, Token
from voxfleet_shared.transcription import TranscribeTask


class Reader(Protocol):
    @property
    def is_done(self) -> bool: ...

    @property
    def has_news(self) -> bool: ...

    def read(self, token: Token) -> None: ...

    def take(self, tokens: Sequence[Token] = (), ending: Finish | None = None) -> Delta: ...


@dataclass(frozen=True)
class Job:
    prompt: Prompt
    sampling: Sampling
    max_tokens: int | None
    reader: Reader
    eager: bool
    opening: Sequence[int] = ()
    """Tokens that the reply is made to begin with."""


def chat_job(prompter: Prompter, task: ChatTask, clips: Sequence[Rows]) -> Job:
    if strangers := [each for each in task.sampling.logit_bias if each >= prompter.table_size]:
        raise InvalidRequestError(
            f"logit_bias names token {strangers[0]}, but the model has {prompter.table_size}.",
            param="logit_bias",
        )
    prompt = prompter.write(task.turns, clips, task.tools, task.thinking)
    with_logprobs = task.sampling.logprobs is not None
    reader = ReplyReader(prompter.vocabulary, prompt.ids, task.stop, task.tools, with_logprobs)
    opening = prompter.forced_opening(task.tools)
    return Job(prompt, task.sampling, task.max_tokens, reader, task.eager, opening)


def transcription_job(prompter: Prompter, task: TranscribeTask, clips: Sequence[Rows]) -> Job:
    prompt_format, decoding = prompter.prompt_format, task.decoding
    prompt = prompter.write(prompt_format.transcription(decoding), clips)
    reply = ReplyReader(prompter.vocabulary, prompt.ids, with_logprobs=decoding.with_logprobs)
    return Job(
        prompt,
        Sampling(temperature=decoding.temperature, logprobs=0),
        prompt_format.token_budget(task.seconds),
        TranscriptReader(reply, prompt_format.transcript_parser(task), decoding),
        eager=True,
    )
