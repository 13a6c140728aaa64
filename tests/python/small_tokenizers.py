"""Small tokenizers that Hugging Face's library trains, and the comparison of Taut's with them."""

import functools
import json
import random
import string

import tokenizers
from tokenizers import decoders, models, pre_tokenizers, trainers

from random_text import PROSE, random_texts

CHAT_TEMPLATE = """\
{% for message in messages %}
<|start|>{{ message.role }}
{{ message.content }}<|end|>
{% endfor %}
{% if add_generation_prompt %}
<|start|>assistant
{% endif %}
"""


def trained(model, trainer, **steps):
    tokenizer = tokenizers.Tokenizer(model)
    for name, step in steps.items():
        setattr(tokenizer, name, step)
    tokenizer.train_from_iterator([*PROSE, string.printable], trainer)
    return tokenizer


@functools.cache
def _byte_level_json():
    return trained(
        models.BPE(),
        trainers.BpeTrainer(
            vocab_size=500,
            special_tokens=["<|pad|>", "<|start|>", "<|end|>"],
            initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
            show_progress=False,
        ),
        pre_tokenizer=pre_tokenizers.ByteLevel(add_prefix_space=False),
        decoder=decoders.ByteLevel(),
    ).to_str(pretty=True)


def byte_level():
    """A tokenizer of GPT-2's kind, which loses nothing of a text."""
    return tokenizers.Tokenizer.from_str(_byte_level_json())


def write_chat_tokenizer(folder, template=CHAT_TEMPLATE):
    folder.mkdir(exist_ok=True)
    (folder / "tokenizer.json").write_text(_byte_level_json())
    config = {"bos_token": "<|start|>", "eos_token": "<|end|>", "pad_token": "<|pad|>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    (folder / "chat_template.jinja").write_text(template)
    return folder


def assert_agrees(ours, theirs, count, seed=0):
    """Compares ids and decoded text, on single texts, on pairs and on ids in a random order."""
    theirs.no_padding()
    theirs.no_truncation()
    added = [token.content for token in theirs.get_added_tokens_decoder().values()]
    texts = random_texts(seed, count, added[:20] + added[-5:])
    size = theirs.get_vocab_size()
    assert ours.vocabulary_size == size

    draw = random.Random(seed)
    for text, other in zip(texts, reversed(texts), strict=True):
        special = draw.random() < 0.7
        ids = theirs.encode(text, add_special_tokens=special).ids
        assert ours.encode(text, special_tokens=special) == ids, ascii(text)

        pair = ours.encode_pair(text, other, special_tokens=special)
        expected = theirs.encode(text, other, add_special_tokens=special)
        assert (pair.ids, pair.type_ids) == (expected.ids, expected.type_ids), ascii((text, other))

        shuffled = draw.choices([*ids, *draw.choices(range(size + 1), k=3)], k=8)
        for each in (ids, shuffled):
            expected = theirs.decode(each, skip_special_tokens=not special)
            assert ours.decode(each, special_tokens=special) == expected, each
