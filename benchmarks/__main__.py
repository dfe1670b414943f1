import argparse
import sys
from pathlib import Path

from benchmarks import (
    alignment,
    length,
    limits,
    on_demand,
    overhead,
    overload,
    protocols,
    scale,
    speakers,
    transcription,
    turns,
)
from benchmarks.chat import engines, llama_cpp
from benchmarks.realtime import latency, load
from benchmarks.redaction import speech as redacted_speech
from benchmarks.redaction import speed as redaction_speed
from benchmarks.speech import kokoro, piper
from benchmarks.transcription import default_model
from benchmarks.transcription.comparison import CASES
from benchmarks.transcription.plot import plot
from voxfleet_services.runtime.cpu import usable_cores


def main() -> int:
    asked = _arguments()
    only, model, chat_model = asked.only.lower(), asked.model, asked.chat_model
    print(processor := f"{_processor()}, {usable_cores()} cores")
    met = []
    if cases := [case for case in CASES if only in f"transcription {case.name.lower()}"]:
        outcomes = transcription.run(model, cases)
        met += [each.met for each in outcomes]
        if asked.plot:
            plot(outcomes, processor, asked.plot)
    if sections := [name for name in default_model.SECTIONS if only in name]:
        met.append(default_model.run(sections, asked.clips, asked.every_setting))
    rounds = {"rounds": asked.rounds} if asked.rounds else {}
    others = {
        "on demand": lambda: on_demand.run(**rounds),
        "overhead": lambda: overhead.run(model),
        "protocols": lambda: protocols.run(model, **rounds),
        "chat llama.cpp speed": lambda: llama_cpp.run_speed(chat_model, **rounds),
        "chat llama.cpp qwen3 shape": lambda: llama_cpp.run_qwen_shape(**rounds),
        "chat llama.cpp perplexity": lambda: llama_cpp.run_perplexity(chat_model),
        "chat transformers": lambda: engines.run_embedded(chat_model, **rounds),
        "chat vllm": lambda: engines.run_vllm(chat_model, **rounds),
        "speech piper": piper.run,
        "speech kokoro": kokoro.run,
        "realtime pipecat": lambda: latency.run(model, chat_model, **rounds),
        "realtime busy": lambda: load.run_beside_transcription(model, chat_model, **rounds),
        "realtime capacity": lambda: load.run_capacity(model, chat_model, **rounds),
        "turns": lambda: turns.run(model),
        "speakers accuracy": lambda: speakers.run_accuracy(model, speakers.CAMPPLUS),
        "speakers resemblyzer": lambda: speakers.run_accuracy(model, speakers.RESEMBLYZER),
        "speakers speed": lambda: speakers.run_speed(model, **rounds),
        "redaction accuracy": lambda: redacted_speech.run(model),
        "redaction speed": redaction_speed.run,
        "alignment accuracy": lambda: alignment.run_accuracy(model),
        "alignment cost": alignment.run_cost,
        "length": lambda: length.run(model, asked.length),
        "overload": lambda: overload.run(model),
        "limits": limits.run,
        "scale": scale.run,
    }
    met += [run() for name, run in others.items() if only in name]
    return int(not met or not all(met))


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="make bench")
    parser.add_argument("--model", default="openai/whisper-base")
    parser.add_argument("--chat-model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--only", default="", help="run the cases whose name contains this")
    parser.add_argument("--rounds", type=int, help="timed rounds, in the cases that have them")
    parser.add_argument("--clips", type=int, help="recordings from each folder, in the asr cases")
    parser.add_argument(
        "--every-setting",
        action="store_true",
        help="in the asr cases, try the peers' slower settings too",
    )
    parser.add_argument("--length", type=float, default=150, help="seconds in the short recording")
    parser.add_argument("--plot", type=Path, help="draw the transcription cases in this picture")
    return parser.parse_args()


def _processor() -> str:
    import torch  # Here, because the peer's process imports this module.

    return str(torch.cpu.get_capabilities().get("cpu_name"))


if __name__ == "__main__":
    sys.exit(main())
