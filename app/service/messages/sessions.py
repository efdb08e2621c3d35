"""What clients send to sessions and to generation, and what they get."""

from __future__ import annotations

from typing import Annotated

from pydantic import Field

from partitioner.documents import Schema

from ...types import Fallback, StateRecord
from .results import Result

TokenId = Annotated[int, Field(ge=0, lt=2**31)]


class SessionRequest(Schema):
    fallback: bool = Field(default=True, description="Whether the host takes over a failed step.")


class SessionInfo(Result):
    id: str
    plan_id: str
    runs: int = Field(description="How many have succeeded since it was opened or reset.")
    state: list[StateRecord] = Field(description="What it carries, besides TFLite's variables.")


class GenerationRequest(SessionRequest):
    token_ids: list[TokenId] = Field(description="The prompt. The service has no tokenizer.")
    max_tokens: int | None = Field(default=None, ge=1, description="Default: fill the context.")
    stop_tokens: list[TokenId] = []


class GenerationResponse(Result):
    tokens: list[int] = Field(description="The new ones, without a stop token.")
    stopped_by: str = Field(description="`stop_token`, `max_tokens` or `context`.")
    seconds_to_first_token: float = Field(description="Measured.")
    seconds_per_token: float | None = Field(description="Measured: the median while decoding.")
    fallbacks: list[Fallback]
    simulated: list[str] = Field(
        description="The plan's devices that this processor stood in for. The times are its own."
    )
