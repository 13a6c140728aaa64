"""Each step of a tokenizer.json against Hugging Face's library, and faulty files and texts."""

import base64
import json
import struct
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tokenizers
from tokenizers import AddedToken, Regex, decoders, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as splitters

import taut
from random_text import PROSE, random_texts
from small_tokenizers import assert_agrees, byte_level, trained, write_chat_tokenizer

BYTES = [f"<0x{byte:02X}>" for byte in range(256)]
QUIET = {"vocab_size": 400, "show_progress": False}


@pytest.fixture
def opened(tmp_path):
    """Saves a tokenizer, or its JSON, and opens it in Taut."""

    def save_and_open(source):
        text = json.dumps(source) if isinstance(source, dict) else source.to_str()
        (tmp_path / "tokenizer.json").write_text(text)
        return taut.Tokenizer(tmp_path)

    return save_and_open


def described(tokenizer):
    return json.loads(tokenizer.to_str())


def character_map(replacements):
    """SentencePiece's double array, in which each node has a block of 256 units to itself."""
    units, strings = [256 << 10] + [0] * 511, b""
    blocks = {b"": 256}
    for key, value in replacements.items():
        key = key.encode()
        for length in range(1, len(key) + 1):
            at = blocks[key[: length - 1]] ^ key[length - 1]
            if key[:length] not in blocks:
                blocks[key[:length]] = len(units)
                units[at] = (at ^ len(units)) << 10 | key[length - 1]
                units += [0] * 256
        units[at] |= 1 << 8
        units[blocks[key]] = 1 << 31 | len(strings)
        strings += value.encode() + b"\0"
    return struct.pack(f"<I{len(units)}I", 4 * len(units), *units) + strings


MAP = character_map({"\ufb01": "fi", "e": "E", "e\u0301": "\xe9", "\r\n": ""})
NORMALIZERS = {
    "NFC": normalizers.NFC(),
    "NFD": normalizers.NFD(),
    "NFKC": normalizers.NFKC(),
    "NFKD": normalizers.NFKD(),
    "Lowercase": normalizers.Lowercase(),
    "StripAccents": normalizers.StripAccents(),
    "Nmt": normalizers.Nmt(),
    "ByteLevel": normalizers.ByteLevel(),
    "Strip": normalizers.Strip(),
    "Strip left": normalizers.Strip(right=False),
    "Prepend": normalizers.Prepend("\u2581"),
    "Replace a string": normalizers.Replace("  ", "_"),
    "Replace a pattern": normalizers.Replace(Regex(r"\s{2,}|^\w|\d$"), "<>"),
    "Bert": normalizers.BertNormalizer(),
    "Bert with accents": normalizers.BertNormalizer(False, False, False, True),
    "Bert with case": normalizers.BertNormalizer(lowercase=False),
    "Precompiled": normalizers.Precompiled(MAP),
    "Sequence": normalizers.Sequence([normalizers.NFKD(), normalizers.StripAccents()]),
}


@pytest.mark.parametrize("name", NORMALIZERS)
def test_a_normalizer(name, opened):
    theirs = byte_level()
    theirs.normalizer = NORMALIZERS[name]
    assert_agrees(opened(theirs), theirs, 300)


BEHAVIORS = ["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"]
PATTERNS = [
    r"(?i:'s|'ll)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|\s*[\r\n]+|\s+(?!\S)|\s+",
    r" ?[^(\s|[.,!?])]+",
    r"\p{Han}+|[\u3040-\u30FF]+|\p{Lu}\p{Ll}*|\W",
    r"\b\w",
    r"\d*",
]
SPLITTERS = {
    "Bert": splitters.BertPreTokenizer(),
    "Whitespace": splitters.Whitespace(),
    "WhitespaceSplit": splitters.WhitespaceSplit(),
    "CharDelimiterSplit": splitters.CharDelimiterSplit("\u2581"),
    "Digits": splitters.Digits(),
    "single Digits": splitters.Digits(individual_digits=True),
    "ByteLevel": splitters.ByteLevel(add_prefix_space=True),
    "Metaspace": splitters.Metaspace(),
    "Metaspace first": splitters.Sequence([splitters.Digits(), splitters.Metaspace("_", "first")]),
    "Metaspace unsplit": splitters.Metaspace(prepend_scheme="never", split=False),
    **{f"Punctuation {x}": splitters.Punctuation(x) for x in BEHAVIORS},
    **{f"inverted {x}": splitters.Split(" ", x, invert=True) for x in BEHAVIORS},
    **{f"pattern {i}": splitters.Split(Regex(x), "isolated") for i, x in enumerate(PATTERNS)},
}


@pytest.mark.parametrize("name", SPLITTERS)
def test_a_pre_tokenizer(name, opened):
    # A word's first byte has other ids than the rest, so the ids show each place of a split.
    alphabet = sorted(splitters.ByteLevel.alphabet())
    tokens = ["[UNK]", *alphabet, *(f"##{x}" for x in alphabet)]
    vocabulary = {token: i for i, token in enumerate(tokens)}
    theirs = tokenizers.Tokenizer(models.WordPiece(vocabulary, max_input_chars_per_word=10**6))
    spelling = splitters.ByteLevel(add_prefix_space=False, use_regex=False)
    theirs.pre_tokenizer = splitters.Sequence([SPLITTERS[name], spelling])
    assert_agrees(opened(theirs), theirs, 200)


def word_piece():
    return trained(
        models.WordPiece(max_input_chars_per_word=12),
        trainers.WordPieceTrainer(special_tokens=["[UNK]", "[CLS]", "[SEP]"], **QUIET),
        pre_tokenizer=splitters.BertPreTokenizer(),
        decoder=decoders.WordPiece(),
        post_processor=processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1)),
    )


def bpe_with_affixes():
    affixes = {"continuing_subword_prefix": "@@", "end_of_word_suffix": "</w>"}
    return trained(
        models.BPE(unk_token="<unk>", **affixes),
        trainers.BpeTrainer(special_tokens=["<unk>"], **affixes, **(QUIET | {"vocab_size": 700})),
        pre_tokenizer=splitters.Whitespace(),
        decoder=decoders.BPEDecoder(),
    )


def bpe_with_bytes(byte_tokens=BYTES):
    """As in Llama 2, the whole text is one word."""
    tokenizer = trained(
        models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=True),
        trainers.BpeTrainer(special_tokens=["<unk>", "<s>"], **QUIET),
        normalizer=normalizers.Sequence(
            [normalizers.Prepend("\u2581"), normalizers.Replace(" ", "\u2581")]
        ),
        decoder=decoders.Sequence(
            [
                decoders.Replace("\u2581", " "),
                decoders.ByteFallback(),
                decoders.Fuse(),
                decoders.Strip(" ", 1, 0),
            ]
        ),
        post_processor=processors.TemplateProcessing("<s> $A", "<s> $B <s>:1 $A:2", [("<s>", 1)]),
    )
    description = described(tokenizer)
    vocabulary = description["model"]["vocab"]
    vocabulary |= {token: len(vocabulary) + i for i, token in enumerate(byte_tokens)}
    return tokenizers.Tokenizer.from_str(json.dumps(description))


def bpe_that_ignores_merges():
    description = described(byte_level())
    model = description["model"]
    model |= {"ignore_merges": True, "merges": model["merges"][:60]}
    return tokenizers.Tokenizer.from_str(json.dumps(description))


def unigram(byte_fallback=False):
    """Its scores are whole numbers, so that many paths tie."""
    pieces = sorted(
        {word[i : i + n] for word in PROSE for n in (1, 2, 4) for i in range(30)} - {""}
    )
    pieces = [piece.replace(" ", "\u2581") for piece in pieces] + BYTES * byte_fallback
    scores = -np.random.default_rng(0).integers(1, 9, len(pieces))
    vocabulary = [("<unk>", 0.0), *zip(pieces, map(float, scores), strict=True)]
    tokenizer = tokenizers.Tokenizer(models.Unigram(vocabulary, 0, byte_fallback))
    tokenizer.pre_tokenizer = splitters.Metaspace()
    tokenizer.decoder = decoders.Sequence([decoders.ByteFallback(), decoders.Metaspace()])
    return tokenizer


def roberta():
    tokenizer = byte_level()
    tokenizer.post_processor = processors.Sequence(
        [processors.ByteLevel(), processors.RobertaProcessing(("<|end|>", 2), ("<|start|>", 1))]
    )
    return tokenizer


def with_added_tokens():
    tokenizer = byte_level()
    tokenizer.normalizer = normalizers.Lowercase()
    tokenizer.add_special_tokens(
        [AddedToken("<mask>", lstrip=True), AddedToken("<Turn>", rstrip=True), "<Turn>s"]
    )
    tokenizer.add_tokens(
        [AddedToken("the", single_word=True), "FERRY", "   ", AddedToken("Ö ö", normalized=False)]
    )
    return tokenizer


MODELS = {
    "byte-level BPE": byte_level,
    "BPE with affixes": bpe_with_affixes,
    "BPE with bytes": bpe_with_bytes,
    "BPE with some bytes": lambda: bpe_with_bytes(BYTES[:200]),
    "BPE that ignores merges": bpe_that_ignores_merges,
    "WordPiece": word_piece,
    "Unigram": unigram,
    "Unigram with bytes": lambda: unigram(byte_fallback=True),
    "RoBERTa's frame": roberta,
    "added tokens": with_added_tokens,
}


@pytest.mark.parametrize("name", MODELS)
def test_a_whole_tokenizer(name, opened):
    theirs = MODELS[name]()
    assert_agrees(opened(theirs), theirs, 400)


@pytest.mark.parametrize("make", [byte_level, word_piece, unigram])
def test_an_early_file_has_no_type_and_its_merges_are_strings(make, opened):
    theirs = make()
    description = described(theirs)
    model = description["model"]
    del model["type"]
    if "merges" in model:
        model["merges"] = [" ".join(pair) for pair in model["merges"]]
    description["model"] = dict(reversed(model.items()))
    assert_agrees(opened(description), theirs, 50)


def test_the_files_padding_and_truncation_are_not_applied(opened):
    theirs = word_piece()
    expected = [theirs.encode(text).ids for text in ("a", PROSE[0])]
    theirs.enable_truncation(8)
    theirs.enable_padding(length=8, pad_id=7)
    ours = opened(theirs)
    assert [ours.encode(text) for text in ("a", PROSE[0])] == expected
    assert (ours.padding_id, ours.end_id) == (7, None)


@pytest.mark.parametrize(
    ("make", "unit"),
    [
        (byte_level, "the"),
        (byte_level, " "),
        (bpe_with_bytes, "er"),
        (unigram, "The"),
        (unigram, "\u0915"),
        (word_piece, "a"),
        (with_added_tokens, " "),
        (byte_level, "\u0301\u0323"),
    ],
)
def test_one_huge_word(make, unit, opened):
    """Quadratic work on a word of this length would not finish in good time."""
    theirs = make()
    if unit.startswith("\u0301"):
        theirs.normalizer = normalizers.NFC()
    text = "<Turn>e" + unit * 100_000
    assert opened(theirs).encode(text) == theirs.encode(text).ids


def test_threads_share_a_tokenizer(tmp_path):
    tokenizer = taut.Tokenizer(write_chat_tokenizer(tmp_path))

    def use(text):
        chat = tokenizer.render_chat([{"role": x, "content": text} for x in ("user", "assistant")])
        return chat.ids, chat.learnt, tokenizer.decode(tokenizer.encode(text))

    texts = [20 * text for text in random_texts(1, 200)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(use, texts)) == list(map(use, texts))


def test_the_special_tokens_come_from_the_files_beside_it(tmp_path, opened):
    def ids_after(name, settings):
        (tmp_path / name).write_text(json.dumps(settings))
        tokenizer = taut.Tokenizer(tmp_path / "tokenizer.json")
        return tokenizer.end_id, tokenizer.padding_id

    ours = opened(byte_level())
    assert (ours.end_id, ours.padding_id, ours.has_chat_template) == (None, None, False)
    assert (ours.id_of("<|end|>"), ours.id_of("<|none|>")) == (2, None)
    assert ids_after("config.json", {"eos_token_id": [9, 8], "pad_token_id": 7}) == (9, 7)
    assert ids_after("special_tokens_map.json", {"eos_token": {"content": "<|start|>"}}) == (1, 7)
    settings = {"eos_token": "<|end|>", "pad_token": "<|pad|>", "add_bos_token": True}
    assert ids_after("tokenizer_config.json", settings) == (2, 0)


@pytest.mark.parametrize(("mark", "line_end"), [("\ufeff", "\n"), ("", "\r\n"), ("\ufeff", "\r\n")])
def test_a_byte_order_mark_and_crlf_change_nothing(mark, line_end, tmp_path):
    messages = [{"role": "user", "content": PROSE[2]}, {"role": "assistant", "content": "No."}]
    clean = taut.Tokenizer(write_chat_tokenizer(tmp_path))
    for file in tmp_path.iterdir():
        file.write_text(mark + file.read_text(), newline=line_end)
    saved = taut.Tokenizer(tmp_path)
    assert repr(saved.render_chat(messages)) == repr(clean.render_chat(messages))
    assert saved.end_id == clean.end_id == 2


def split(pattern):
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated"}


def precompiled(data):
    return {"type": "Precompiled", "precompiled_charsmap": base64.b64encode(data).decode()}


DOUBLING = {"type": "Replace", "pattern": {"String": "a"}, "content": "aa"}
LACKING, DAMAGED = taut.UnsupportedError, taut.ModelError


@pytest.mark.parametrize(
    ("part", "change", "error", "message"),
    [
        ("normalizer", {"type": "Soundex"}, LACKING, 'normalizer.type is "Soundex", which Taut'),
        ("pre_tokenizer", {"type": "UnicodeScripts"}, LACKING, '"UnicodeScripts"'),
        ("post_processor", {"type": "Other"}, LACKING, 'post_processor.type is "Other"'),
        ("decoder", {"type": "CTC"}, LACKING, 'decoder.type is "CTC"'),
        ("model", {"type": "WordLevel"}, LACKING, 'model.type is "WordLevel"'),
        ("model", {"dropout": 0.1}, LACKING, "model.dropout is 0.1"),
        ("pre_tokenizer", split(r"[a-z&&[^e]]"), LACKING, 'uses "&&"'),
        ("pre_tokenizer", split(r"\d{1,3}+"), LACKING, 'uses "}\\+"'),
        ("pre_tokenizer", split("(a"), LACKING, "cannot be compiled: missing closing"),
        ("pre_tokenizer", split(r"(a|aa)+$"), LACKING, "too costly for this text"),
        ("normalizer", {"type": "Sequence", "normalizers": [DOUBLING] * 30}, LACKING, "grow past"),
        ("decoder", {"type": "Sequence", "decoders": [DOUBLING] * 30}, LACKING, "grow past"),
        ("normalizer", {"type": "Sequence", "normalizers": [DOUBLING] * 33}, LACKING, "32 steps"),
        ("model", {"vocab": {"a": 2**22}}, LACKING, "only 4194304 tokens"),
        ("normalizer", precompiled(MAP[:100]), DAMAGED, "precompiled_charsmap is damaged"),
        ("normalizer", {"type": "Prepend"}, DAMAGED, "prepend must be a string, but is missing"),
        ("model", {"merges": ["a \u20ac"]}, DAMAGED, 'needs "\u20ac", which model.vocab lacks'),
        ("model", {"merges": ["a b c"]}, DAMAGED, r"model.merges\[0\] must be two tokens"),
        ("model", {"vocab": {"a": -1}}, DAMAGED, "must be an id from 0 up"),
        ("model", {"vocab": {}}, DAMAGED, "model.vocab is missing or empty"),
    ],
)
def test_a_faulty_part_is_named(part, change, error, message, opened):
    def round_trip(tokenizer):
        return tokenizer.decode(tokenizer.encode("a" * 80 + "b"))

    description = described(byte_level())
    description[part] = (description[part] or {}) | change
    with pytest.raises(error, match=message):
        round_trip(opened(description))


@pytest.mark.parametrize(
    ("name", "contents", "error", "message"),
    [
        ("tokenizer.json", b'{"model": {', DAMAGED, "not valid JSON: .* line 1, column 12"),
        ("tokenizer.json", b'{"caf\xe9": 1}', DAMAGED, "ill-formed UTF-8"),
        ("tokenizer.json", b"[]", DAMAGED, "must hold an object, but holds a list"),
        ("tokenizer.json", b"[" * 65, LACKING, "more than 64 deep"),
        ("tokenizer_config.json", b"", DAMAGED, "not valid JSON"),
    ],
)
def test_a_damaged_file_is_named(name, contents, error, message, tmp_path):
    (write_chat_tokenizer(tmp_path) / name).write_bytes(contents)
    with pytest.raises(error, match=f'{name}"\n.*{message}'):
        taut.Tokenizer(tmp_path)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(taut.ModelError, match=r"has no tokenizer\.json\n  hint"):
        taut.Tokenizer(tmp_path)
    with pytest.raises(taut.Error, match="No such file"):
        taut.Tokenizer(tmp_path / "absent.json")


def test_wrong_arguments(opened):
    tokenizer = opened(byte_level())
    assert tokenizer.decode(np.array(tokenizer.encode("any array"), np.int32)) == "any array"
    with pytest.raises(taut.InputError, match="not valid UTF-8: the byte at offset 2 is 0xED"):
        tokenizer.encode("ab\ud800")
    with pytest.raises(taut.InputError, match="cannot be negative, but is -100"):
        tokenizer.decode([5, -100])
    with pytest.raises(TypeError, match="text must be a string, not list"):
        tokenizer.encode(["a", "b"])
    with pytest.raises(TypeError, match="integer"):
        tokenizer.decode([1.5])
