"""A language model's tokenizer and chat template, from its folder."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping
from datetime import datetime
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

from partitioner.documents import read_file
from partitioner.errors import describe, install_hint
from partitioner.formats.folders import read_config

from ..errors import InvalidInput, InvalidModel

TOKENIZER_FILE = "tokenizer.json"


def _extra(module: str) -> Any:
    try:
        return import_module(module)
    except ImportError as cause:
        raise InvalidInput(f"text needs the llm extra; run: {install_hint('llm')}") from cause


class Tokenizer:
    def __init__(self, folder: Path) -> None:
        self._folder, path = folder, folder / TOKENIZER_FILE
        if not path.is_file():
            raise InvalidInput(f"{folder} has no {TOKENIZER_FILE}, so the prompt must be token ids")
        library = _extra("tokenizers")
        try:
            loaded = library.Tokenizer.from_file(str(path))
        except Exception as cause:  # it raises nothing narrower
            raise InvalidModel(f"{path}: {describe(cause)}") from cause
        self._stream: Callable[[], Callable[[int], str | None]]
        # A file may be saved with these on, and a prompt must never be cut without a word.
        # Version 1.0 changed the interface, and transformers still installs the earlier one.
        if hasattr(loaded, "compile"):
            loaded.truncation = loaded.padding = None
            self._tokenizer = loaded.compile()
            self._stream = lambda: self._tokenizer.decode_stream(skip_special_tokens=True).step
        else:
            loaded.no_truncation()
            loaded.no_padding()
            self._tokenizer = loaded
            self._stream = lambda: partial(
                library.decoders.DecodeStream(skip_special_tokens=True).step, loaded
            )

    def encode(self, prompt: str, *, chat: bool) -> list[int]:
        """With `chat`, as a user's first turn, if the folder has a template."""
        if re.search("[\ud800-\udfff]", prompt):
            raise InvalidInput("the prompt is not valid text; give it as UTF-8")
        turn = self._as_turn(prompt) if chat else None
        # A template writes the special tokens itself.
        encoding = self._tokenizer.encode(turn or prompt, add_special_tokens=turn is None)
        return list(map(int, encoding.ids))

    def decode(self, tokens: list[int]) -> str:
        return str(self._tokenizer.decode(tokens, skip_special_tokens=True))

    def pieces(self) -> Callable[[int], str | None]:
        """Gives what each token adds to the text: nothing while a character is incomplete."""
        return self._stream()

    def _as_turn(self, prompt: str) -> str | None:
        config = read_config(self._folder / "tokenizer_config.json")
        template = self._template(config)
        if template is None:
            return None
        jinja = _extra("jinja2.sandbox")
        # The settings that the templates are written for. Sandboxed, since one comes with a model.
        environment = jinja.ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        environment.filters["tojson"] = partial(json.dumps, ensure_ascii=False)
        special = {
            key: value.get("content") if isinstance(value, dict) else value
            for key, value in {
                **read_config(self._folder / "special_tokens_map.json"),
                **config,
            }.items()
            if key.endswith("_token") and value
        }
        # These tags only mark the assistant's words, for training.
        template = re.sub(r"(\{%-?\s*)generation(\s*-?%\})", r"\1if true\2", template)
        template = re.sub(r"(\{%-?\s*)endgeneration(\s*-?%\})", r"\1endif\2", template)
        try:
            turn: str = environment.from_string(template).render(
                **special,
                messages=[{"role": "user", "content": prompt}],
                add_generation_prompt=True,
                tools=None,
                documents=None,
                raise_exception=_refuse,
                strftime_now=datetime.now().strftime,
            )
        except Exception as cause:  # a template is a program, and may fail in any way
            raise InvalidModel(
                f"the chat template in {self._folder} fails: {describe(cause)}; --raw leaves it out"
            ) from cause
        return turn

    def _template(self, config: Mapping[str, Any]) -> str | None:
        if (path := self._folder / "chat_template.jinja").is_file():
            try:
                return read_file(path, InvalidModel).decode("utf-8-sig")
            except UnicodeDecodeError as cause:
                raise InvalidModel(f"{path} is not UTF-8") from cause
        stated = config.get("chat_template") or read_config(
            self._folder / "chat_template.json"
        ).get("chat_template")
        if isinstance(stated, list):
            named = (each for each in stated if isinstance(each, dict))
            stated = next((e.get("template") for e in named if e.get("name") == "default"), stated)
        if not isinstance(stated, str | None):
            raise InvalidModel(f"{self._folder} has no default chat template; --raw needs none")
        return stated


def _refuse(message: str) -> NoReturn:
    raise ValueError(message)
