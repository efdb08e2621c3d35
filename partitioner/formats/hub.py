"""Fetches `hf://owner/name[/file]` from the Hugging Face Hub, into the Hub's own cache."""

from __future__ import annotations

import os
import re
from pathlib import Path, PurePosixPath
from typing import Any

from partitioner.errors import InvalidModel, describe, install_hint, suggest
from partitioner.formats.folders import CONFIGS, choose_model

# A Path has only one of the two slashes left.
_ADDRESS = re.compile(r"hf:[/\\]{1,2}(.*)", re.DOTALL)
_BESIDE_A_DECODER = (
    *CONFIGS,
    *("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"),
    *("chat_template.jinja", "chat_template.json"),
)


def is_hub_address(source: str | os.PathLike[str]) -> bool:
    return _ADDRESS.fullmatch(os.fspath(source)) is not None


def local_path(source: str | os.PathLike[str]) -> Path:
    """A file for a file, and a folder for a repository or a folder in one. Paths pass through."""
    match = _ADDRESS.fullmatch(os.fspath(source))
    if match is None:
        return Path(source)
    parts = [part for part in re.split(r"[/\\]", match[1]) if part]
    address, within = "hf://" + "/".join(parts), "/".join(parts[2:])
    if len(parts) < 2 or ".." in parts:
        raise InvalidModel(f"{address} is not hf://OWNER/NAME, or hf://OWNER/NAME/FILE")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    try:
        import huggingface_hub
    except ImportError as cause:
        raise InvalidModel(f"{address} needs the llm extra; run: {install_hint('llm')}") from cause
    try:
        return _fetched(huggingface_hub, "/".join(parts[:2]), within, address)
    except InvalidModel:
        raise
    except Exception as cause:  # the client's errors, and its HTTP library's, have no common base
        reason = " ".join(describe(cause).split())
        raise InvalidModel(f"cannot fetch {address}: {reason:.400}") from cause


def _fetched(hub: Any, repository: str, within: str, address: str) -> Path:
    try:
        files, offline = hub.list_repo_files(repository), False
    except Exception as failure:
        try:
            cached = Path(hub.snapshot_download(repository, local_files_only=True))
        except OSError:
            raise failure from None
        files = [
            each.relative_to(cached).as_posix() for each in cached.rglob("*") if each.is_file()
        ]
        offline = True
    model, folder = within, f"{within}/" if within else ""
    if within not in files:
        inside = [name.removeprefix(folder) for name in files if name.startswith(folder)]
        if not inside:
            raise InvalidModel(f"{address} does not exist{suggest(within, files)}")
        model = folder + choose_model(inside, address)
    path = PurePosixPath(model)
    beside = {str(at / name) for at in list(path.parents)[:2] for name in _BESIDE_A_DECODER}
    # Exporters name a model's weights after it: model.onnx.data, model.onnx_data, model.data.
    weights = re.compile(rf"{re.escape(model)}.+|{re.escape(str(path.with_suffix('.data')))}")
    for name in [*(n for n in files if n in beside or weights.fullmatch(n)), model]:
        local = Path(hub.hf_hub_download(repository, name, local_files_only=offline))
    return local.parents[len(path.parts) - 1] / within
