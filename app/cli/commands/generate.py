"""`hetplan generate`."""

from __future__ import annotations

import re
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from partitioner.runtime import Generation

from ...errors import InvalidInput
from ...language_model import LanguageModel
from ..options.compile_options import check_flags, note_fallbacks, stored_plan
from ..options.planning_options import JsonFlag, PlanFlags, RunFlags
from ..terminal import counted, format_us, note, plain, print_json, progress_bar

_STOPS = {
    "stop_token": "the model ended its answer",
    "max_tokens": "--max-tokens was reached",
    "context": "the context is full",
}


def generate(
    folder: Annotated[
        Path,
        typer.Argument(
            metavar="FOLDER",
            help="A decoder from onnxruntime-genai's builder or Optimum, or hf://OWNER/NAME.",
        ),
    ],
    planning: PlanFlags,
    running: RunFlags,
    prompt: Annotated[
        str | None, typer.Option(metavar="TEXT", help="It goes through the chat template.")
    ] = None,
    token_ids: Annotated[
        str | None, typer.Option(metavar="1,2,3", help="The prompt, exactly as tokens.")
    ] = None,
    max_tokens: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Default: until the context is full.")
    ] = None,
    raw: Annotated[bool, typer.Option("--raw", help="Leave the chat template out.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Plan a language model, and stream its greedy answer."""
    if (prompt is None) == (token_ids is None):
        raise InvalidInput("give the prompt with one of --prompt and --token-ids")
    given = _token_ids(token_ids or "") if prompt is None else prompt
    check_flags(planning, running)
    keywords: dict[str, Any] = {
        "fallback": not running.no_fallback,
        "step_timeout_s": running.step_timeout,
    }
    with progress_bar("Planning") as progress:
        if running.plan:
            keywords["plan"], system = stored_plan(running.plan, planning)
        else:
            system = planning.load_system()
            keywords |= {"shapes": planning.shapes, "hints": planning.hints, **planning.keywords()}
            keywords["progress"] = progress
        model = LanguageModel(folder, system, **keywords)
        tokens = model.encode(given, chat=not raw)
        plan = model.plan
    with model:
        result = model.generate(tokens, max_tokens=max_tokens, on_text=None if as_json else _show)
    if as_json:
        print_json({**asdict(result), "plan": plan.to_dict()})
    else:
        print("" if result.text else ",".join(map(str, result.tokens)), flush=True)
        _summarise(result, [d for d in plan.placement.values() if d in plan.system.simulated])
    note_fallbacks(result.fallbacks)


def _token_ids(text: str) -> list[int]:
    items = re.findall(r"[^,\s]+", text.strip().strip("[]"))
    if not all(re.fullmatch("[0-9]{1,18}", item) for item in items):
        raise InvalidInput(f"--token-ids {text!r:.60} is not a list of numbers, such as 1,2,3")
    return list(map(int, items))


def _show(piece: str) -> None:
    """A model's text must not drive the terminal."""
    sys.stdout.write(re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda c: plain(c[0]), piece))
    sys.stdout.flush()


def _summarise(result: Generation, simulated: list[str]) -> None:
    rate = (
        f", then {1 / result.seconds_per_token:,.1f} a second" if result.seconds_per_token else ""
    )
    note(
        f"{counted(len(result.tokens), 'token')} after a prompt of {len(result.prompt_tokens):,}; "
        f"{_STOPS[result.stopped_by]}. Measured on this machine: "
        f"{format_us(result.seconds_to_first_token * 1e6)} to the first{rate}."
    )
    if simulated:
        note(f"That says nothing of the speed of {', '.join(sorted(set(simulated)))}: simulated.")
