"""The registry of engines. Adding one takes a file in this folder and a line here."""

from __future__ import annotations

from .engine import Engine
from .vllm import Vllm

ENGINES: dict[str, Engine] = {"vllm": Vllm()}
