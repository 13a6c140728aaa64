"""Writing text with a language model."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, SupportsIndex

from . import _native
from ._arguments import Path, warn_caller, wrong_type
from ._model import ModelSource, native_model
from ._options import options_json
from ._tokenizer import Messages, as_json, as_utf8

Prompt = str | Messages | Iterable[SupportsIndex]


def _native_prompt(prompt: Prompt) -> _native.Prompt:
    if isinstance(prompt, str):
        return _native.Prompt.of_text(as_utf8("prompt", prompt))
    if isinstance(prompt, bytes | Mapping) or not isinstance(prompt, Iterable):
        raise wrong_type("prompt", "a text, a list of messages or token ids", prompt)
    items: list[Any] = list(prompt)
    if items and isinstance(items[0], Mapping):
        return _native.Prompt.of_chat(as_json("prompt", items))
    return _native.Prompt.of_ids(list(map(operator.index, items)))


class Generating(ABC):
    """Gives a `Generator` and a `Trainer` their method `generate`."""

    @abstractmethod
    def _generate(
        self, prompt: _native.Prompt, options: _native.GenerationOptions
    ) -> _native.Generation: ...

    def generate(
        self,
        prompt: Prompt,
        *,
        max_tokens: int = 256,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        repetition_penalty: float | None = None,
        seed: int = 0,
        on_token: Callable[[str], object] | None = None,
    ) -> _native.Generation:
        """Goes on from a text or from token ids, or answers a list of messages.

        A setting that is None comes from the model's generation_config.json.

        Args:
            temperature: 0 takes the likeliest token.
            top_k: Draws from so many of the likeliest tokens; 0 for all.
            top_p: Draws from the likeliest tokens that together have this probability.
            repetition_penalty: Above 1, this makes earlier tokens less likely.
            seed: The same seed gives the same draws.
            on_token: Gets the text that each token completes. It returns False to end the text, and
                must not call this object.
        """
        options = _native.GenerationOptions()
        options.read(options_json(_GENERATE, locals(), "prompt", "on_token"))
        if on_token is not None:
            options.on_token = lambda text: on_token(text) is not False
        return self._generate(_native_prompt(prompt), options)


class Generator(Generating):
    """Writes text with a language model. The tokenizer and the settings come from its folder.

    The arguments are those of a `Predictor`. Calls from several threads run one at a time.
    """

    def __init__(
        self,
        model: ModelSource,
        *,
        adapters: Path | None = None,
        memory: int | str | None = None,
        offload: Path | None = None,
        threads: int = 0,
        precision: Literal["f32", "bf16", "f16", "tf32"] = "f32",
        device: Literal["cpu", "cuda"] = "cpu",
    ) -> None:
        options = _native.PredictorOptions()
        options.read(options_json(_OPEN, locals(), "model"))
        options.on_warning = warn_caller
        self._native = _native.Generator(native_model(model), options)

    def _generate(
        self, prompt: _native.Prompt, options: _native.GenerationOptions
    ) -> _native.Generation:
        return self._native.generate(prompt, options)


_GENERATE = Generating.generate.__annotations__
_OPEN = Generator.__init__.__annotations__
