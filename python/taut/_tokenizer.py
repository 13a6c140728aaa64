"""Text as token ids, and chats as a model's template writes them."""

import json
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import SupportsIndex

from . import _arguments, _native
from ._arguments import Path, file_path, flag, wrong_type

Messages = Sequence[Mapping[str, object]]


def as_utf8(argument: str, value: object) -> bytes:
    return _arguments.text(argument, value).encode(errors="surrogatepass")


def as_json(argument: str, value: object) -> str:
    def plain(item: object) -> object:
        if isinstance(item, Mapping):
            return dict(item)
        raise wrong_type(f"each value in {argument}", "one that JSON can hold", item)

    return json.dumps(value, default=plain)


def _chat_arguments(
    messages: Messages, generation_prompt: bool, variables: Mapping[str, object]
) -> tuple[str, bool, str]:
    if isinstance(messages, str) or not isinstance(messages, Sequence):
        raise wrong_type("messages", 'a list of dicts with a "role" and a "content"', messages)
    return (
        as_json("messages", list(messages)),
        flag("generation_prompt", generation_prompt),
        as_json("the template's variables", variables),
    )


class Tokenizer:
    """Turns text into a model's token ids and back. Any number of threads may use it at once.

    `path` is a model's folder or a tokenizer.json. The special tokens and the chat template come
    from the files beside that one.
    """

    def __init__(self, path: Path) -> None:
        self._native = _native.Tokenizer(file_path("path", path))

    def encode(self, text: str, *, special_tokens: bool = True) -> list[int]:
        """The ids, neither padded nor cut, with those that begin and end the model's inputs."""
        return self._native.encode(as_utf8("text", text), flag("special_tokens", special_tokens))

    def encode_pair(
        self, first: str, second: str, *, special_tokens: bool = True
    ) -> _native.EncodedPair:
        """Two texts as one input, with the segment of each token."""
        return self._native.encode_pair(
            as_utf8("first", first),
            as_utf8("second", second),
            flag("special_tokens", special_tokens),
        )

    def decode(self, ids: Iterable[SupportsIndex], *, special_tokens: bool = False) -> str:
        """The text, with U+FFFD for any incomplete character. An id without a token gives none."""
        return self._native.decode(
            list(map(operator.index, ids)), flag("special_tokens", special_tokens)
        )

    def chat(
        self, messages: Messages, *, generation_prompt: bool = False, **variables: object
    ) -> list[int]:
        """The ids of the messages as the chat template writes them.

        With `generation_prompt`, they end with the opening of an assistant's turn. The `variables`
        go to the template, as `tools` and `enable_thinking` do.
        """
        return self._native.chat(*_chat_arguments(messages, generation_prompt, variables))

    def render_chat(
        self, messages: Messages, *, generation_prompt: bool = False, **variables: object
    ) -> _native.RenderedChat:
        """Like `chat`, but also gives the text, and which tokens are the assistant's."""
        return self._native.render_chat(*_chat_arguments(messages, generation_prompt, variables))

    def id_of(self, token: str) -> int | None:
        """The id of a token as the vocabulary spells it, such as "<|im_end|>"."""
        return self._native.id_of(_arguments.text("token", token))

    @property
    def has_chat_template(self) -> bool:
        """Whether the folder has one. Those of base models seldom do."""
        return self._native.has_chat_template()

    @property
    def vocabulary_size(self) -> int:
        """One more than the highest id, counting the added tokens."""
        return self._native.vocabulary_size()

    @property
    def end_id(self) -> int | None:
        """The id of the token that ends a text, if the files name one."""
        return self._native.end_id()

    @property
    def padding_id(self) -> int | None:
        """The id of the token that pads a text, if the files name one."""
        return self._native.padding_id()

    def __repr__(self) -> str:
        return f"<Tokenizer of {self.vocabulary_size} tokens>"
