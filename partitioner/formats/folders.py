"""Finds the model in a folder as onnxruntime-genai's builder or Optimum writes it."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from partitioner.documents import parse_json, read_file
from partitioner.errors import InvalidModel

GENAI_CONFIG = "genai_config.json"
CONFIGS = (GENAI_CONFIG, "generation_config.json", "config.json")
# What Hugging Face takes for a model that states no limit.
_UNLIMITED = 10**18
_LIMIT_KEYS = ("context_length", "max_position_embeddings", "n_positions", "max_seq_len")
_USUAL_NAMES = ("model.onnx", "onnx/model.onnx")
_MAX_CHOICES_SHOWN = 12


def is_model_folder(path: Path) -> bool:
    return any((path / name).is_file() for name in (*CONFIGS, *_USUAL_NAMES))


def model_file_in(folder: Path) -> Path:
    named = _section(_section(read_config(folder / GENAI_CONFIG), "model"), "decoder").get(
        "filename"
    )
    if isinstance(named, str):
        if Path(named).is_absolute() or ".." in Path(named).parts:
            raise InvalidModel(f"{folder / GENAI_CONFIG} names {named!r}, outside its folder")
        return folder / named
    files = [*folder.glob("*"), *folder.glob("onnx/*")]
    return folder / choose_model([f.relative_to(folder).as_posix() for f in files], str(folder))


def choose_model(files: Collection[str], place: str) -> str:
    """Among a folder's files, by their paths within it."""
    models = sorted(name for name in files if PurePosixPath(name).suffix in (".onnx", ".tflite"))
    if chosen := [name for name in _USUAL_NAMES if name in models] or models * (len(models) == 1):
        return chosen[0]
    if not models:
        raise InvalidModel(
            f"{place} has no .onnx or .tflite file; convert the model with Optimum, or with "
            "`python -m onnxruntime_genai.models.builder`"
        )
    shown = ", ".join(models[:_MAX_CHOICES_SHOWN]) + ", …" * (len(models) > _MAX_CHOICES_SHOWN)
    raise InvalidModel(f"{place} has {len(models)} models; add the one you mean: {shown}")


def settings_folder(model: Path) -> Path:
    """Where the configuration and the tokenizer lie, for a folder or a model file."""
    folder = model if model.is_dir() else model.parent
    is_bare = not any((folder / name).exists() for name in (*CONFIGS, "tokenizer.json"))
    return folder.absolute().parent if is_bare and folder.absolute().name == "onnx" else folder


def context_limit(folder: Path) -> int:
    stated = (config.get(key) for config in _configs(folder) for key in _LIMIT_KEYS)
    return next((limit for limit in stated if type(limit) is int and limit > 1), _UNLIMITED)


def stop_tokens(folder: Path) -> list[int]:
    for config in _configs(folder):
        stated = config.get("eos_token_id")
        if stated is not None:
            tokens = stated if isinstance(stated, list) else [stated]
            if not all(type(token) is int for token in tokens):
                raise InvalidModel(f"{folder}: eos_token_id must be numbers, not {stated!r:.60}")
            return tokens
    return []


def read_config(path: Path) -> Mapping[str, Any]:
    """Empty if there is no such file."""
    if not path.is_file():
        return {}
    config = parse_json(read_file(path, InvalidModel), lambda why: InvalidModel(f"{path}: {why}"))
    if not isinstance(config, dict):
        raise InvalidModel(f"{path} does not hold an object")
    return config


def _configs(folder: Path) -> Iterator[Mapping[str, Any]]:
    for name in CONFIGS:
        config = read_config(folder / name)
        yield _section(config, "model") if name == GENAI_CONFIG else config


def _section(config: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    section = config.get(key)
    return section if isinstance(section, dict) else {}
