"""Text in and text out, over a decoder's folder."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from partitioner import CompiledModel, Plan, compile_model, load_model
from partitioner.driver import System
from partitioner.errors import InvalidInput
from partitioner.formats import DEFAULT_LIMITS
from partitioner.formats.folders import context_limit, settings_folder, stop_tokens
from partitioner.formats.hub import local_path
from partitioner.graph import Graph
from partitioner.planning.decoder_shapes import context_of
from partitioner.runtime.decoding import Generation, checked_prompt

from .files.tokenizer import Tokenizer


class LanguageModel:
    """A decoder with its tokenizer. It is planned and prepared when that is first needed.

    `source` is a folder as onnxruntime-genai's builder or Optimum writes it, a model file in one,
    or `hf://…`. The keywords are those of `compile_model`, such as `context` and `plan`.
    """

    def __init__(self, source: str | os.PathLike[str], system: System, **keywords: Any) -> None:
        path = local_path(source)
        self._folder, self._system, self._keywords = settings_folder(path), system, keywords
        name = Path(source).absolute().name if path.is_dir() else None
        model = load_model(path, name=name, limits=keywords.get("limits", DEFAULT_LIMITS))
        self.model: Graph = replace(model, context_limit=context_limit(self._folder))
        self.stop_tokens = stop_tokens(self._folder)
        if stored := keywords.get("plan"):
            self.context: int = context_of(self.model, stored.options.context)
        else:
            self.context = keywords["context"] = context_of(self.model, keywords.get("context"))

    @cached_property
    def compiled(self) -> CompiledModel:
        return compile_model(self.model, self._system, **self._keywords)

    @property
    def plan(self) -> Plan:
        return self.compiled.plan

    def encode(self, prompt: str | Sequence[int], *, chat: bool = True) -> list[int]:
        """With `chat`, text goes through the folder's chat template. Refuses what cannot fit."""
        tokens = self._tokenizer.encode(prompt, chat=chat) if isinstance(prompt, str) else prompt
        return checked_prompt(tokens, self.context)

    def generate(
        self,
        prompt: str | Sequence[int],
        *,
        max_tokens: int | None = None,
        chat: bool = True,
        on_text: Callable[[str], object] | None = None,
    ) -> Generation:
        """Decode greedily. `on_text` is given each piece of the text as soon as it is known."""
        given, tokenizer = self.encode(prompt, chat=chat), self._tokenizer_if_any
        piece_of = tokenizer.pieces() if tokenizer and on_text else None
        stream = self.compiled.generate(given, max_tokens=max_tokens, stop_tokens=self.stop_tokens)
        tokens, shown = [], ""
        for token in stream:
            tokens.append(token)
            if on_text and piece_of and (piece := piece_of(token)):
                on_text(piece)
                shown += piece
        text = tokenizer.decode(tokens) if tokenizer else ""
        if on_text and text.startswith(shown) and text != shown:  # it ends within a character
            on_text(text.removeprefix(shown))
        return Generation.of(stream, given, tokens, text)

    def close(self) -> None:
        if "compiled" in vars(self):
            self.compiled.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        return Tokenizer(self._folder)

    @cached_property
    def _tokenizer_if_any(self) -> Tokenizer | None:
        try:
            return self._tokenizer
        except InvalidInput:  # token ids need neither the file nor the extra
            return None
