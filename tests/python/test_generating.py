"""Generating, against whole runs of the same model for each token, and against distributions."""

import json

import numpy as np
import onnx
import pytest
import tokenizers

import taut
from command import error_of, run, run_json
from decoders import WORDS, built_decoder, parse, rename
from llamas import write_llama
from peaks import minimum_of_command, peak_bytes
from small_models import run_onnxruntime
from small_tokenizers import write_chat_tokenizer
from test_encoder_decoder import decoder, encoder

pytestmark = pytest.mark.filterwarnings("ignore:quantised weights are not trained")
CHAT = [{"role": "user", "content": "Hello"}]


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def chat_model(folder, **settings):
    # With a tied table, a random model only repeats its last token.
    write_llama(folder, words=500, tie_word_embeddings=False, **settings)
    return write_chat_tokenizer(folder)


def prompt_of(length, words=WORDS):
    return np.random.default_rng(length).integers(3, words, length).tolist()


def assert_is_greedy(model, prompt, tokens):
    """In onnxruntime, with no cache, each token is the likeliest after those before it."""
    graph = onnx.load(model).graph
    ids = np.array([prompt + tokens[:-1]])
    given = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
    given["position_ids"] = np.arange(ids.size)[None]
    empty = np.zeros((1, 1, 0, 16), np.float32)
    logits = run_onnxruntime(model, {x.name: given.get(x.name, empty) for x in graph.input})[
        "logits"
    ]
    scores = logits[0, len(prompt) - 1 :]
    assert len(set(tokens)) > 2
    assert (scores.max(1) - scores[np.arange(len(tokens)), tokens] < 1e-4).all()


@pytest.mark.parametrize("settings", [{}, {"model_type": "mistral", "sliding_window": 9}])
def test_a_cache_gives_the_tokens_of_whole_runs(settings, tmp_path):
    folder = chat_model(tmp_path / "base", **settings)
    taut.export(folder, "whole.onnx")
    generator = taut.Generator(folder)
    # These cross the lengths of chunks and windows, and the last needs a larger cache.
    for length, count in [(1, 70), (17, 12), (150, 12), (250, 30), (2, 12)]:
        prompt = prompt_of(length, 500)
        assert_is_greedy("whole.onnx", prompt, generator.generate(prompt, max_tokens=count).tokens)


def grouped_decoder(is_quantised):
    model = built_decoder(is_quantised)
    names = {f"new_{x}{i}": f"present.{i}.{x}" for x in ("key", "value") for i in range(2)}
    for node in model.graph.node:
        node.output[:] = [names.get(x, x) for x in node.output]
    return rename(model, names)


@pytest.mark.parametrize("is_quantised", [False, True])
def test_group_query_attention_gives_the_tokens_of_whole_runs(is_quantised):
    onnx.save(grouped_decoder(is_quantised), "model.onnx")
    onnx.save(grouped_decoder(False), "floats.onnx")
    generator = taut.Generator("model.onnx")
    for length in (1, 2, 21):
        prompt = prompt_of(length)
        assert_is_greedy("floats.onnx", prompt, generator.generate(prompt, max_tokens=40).tokens)


def test_a_model_without_a_cache_runs_whole():
    onnx.save(built_decoder(), "model.onnx")  # Its outputs do not have a cache's names.
    prompt = prompt_of(5)
    tokens = taut.Generator("model.onnx").generate(prompt, max_tokens=30).tokens
    assert_is_greedy("model.onnx", prompt, tokens)


def test_few_programs_serve_all_tokens(tmp_path, monkeypatch):
    folder = chat_model(tmp_path / "base")
    monkeypatch.setenv("TAUT_TRACE", "1")
    results = [run(f"generate {folder} --prompt Hello --max-tokens {n} --json") for n in (130, 240)]
    assert [len(json.loads(x.stdout)["tokens"]) for x in results] == [130, 240]
    fewer, more = (x.stderr.count("# assemble") for x in results)
    assert fewer == more > 0


def test_an_encoder_reads_the_prompt_and_the_decoder_starts_as_the_folder_says(tmp_path):
    (tmp_path / "base").mkdir()
    onnx.save(encoder(), "base/encoder_model.onnx")
    onnx.save(decoder(1), "base/decoder_model.onnx")
    with pytest.raises(taut.InputError, match="decoder_start_token_id"):
        taut.Generator("base")
    (tmp_path / "base/config.json").write_text('{"decoder_start_token_id": 4}')
    generator = taut.Generator("base")
    for prompt in ([1, 5, 7], [9, 2]):
        inputs = {"input_ids": np.array([prompt]), "attention_mask": np.ones((1, len(prompt)), int)}
        state = run_onnxruntime("base/encoder_model.onnx", inputs)["state"]
        tokens = generator.generate(prompt, max_tokens=12).tokens
        inputs = {"input_ids": np.array([[4, *tokens[:-1]]]), "encoder_hidden_states": state}
        logits = run_onnxruntime("base/decoder_model.onnx", inputs)["logits"]
        assert tokens == logits[0].argmax(1).tolist()


LOGITS = np.log(np.float32([0.05, 0.4, 0.1, 0.25, 0.2])) + 2


def chain_model(rows):
    """The last token alone decides the logits."""
    text = "g (int64[B,S] input_ids) => (float[B,S,5] logits) { logits = Gather(rows, input_ids) }"
    return parse(text, {"rows": rows})


def constant_model():
    return chain_model(np.tile(LOGITS, (5, 1))).SerializeToString()


@pytest.mark.parametrize(
    ("settings", "weights"),
    [
        ({"temperature": 1}, [0.05, 0.4, 0.1, 0.25, 0.2]),
        ({"temperature": 0.5}, np.array([0.05, 0.4, 0.1, 0.25, 0.2]) ** 2),
        ({"top_k": 2}, [0, 0.4, 0, 0.25, 0]),
        ({"top_p": 0.7}, [0, 0.4, 0, 0.25, 0.2]),
        ({"top_k": 3, "top_p": 0.7}, [0, 0.4, 0, 0.25, 0]),
        ({}, [0, 1, 0, 0, 0]),
    ],
)
def test_tokens_are_drawn_from_the_narrowed_distribution(settings, weights):
    generator = taut.Generator(constant_model())
    draws = [generator.generate([0], max_tokens=100, seed=i, **settings).tokens for i in range(30)]
    shares = np.bincount(np.ravel(draws), minlength=5) / np.size(draws)
    np.testing.assert_allclose(shares, weights / np.sum(weights), atol=0.03)
    assert ((shares == 0) == (np.array(weights) == 0)).all()
    assert generator.generate([0], max_tokens=100, seed=3, **settings).tokens == draws[3]


def test_the_penalty_divides_the_logits_of_earlier_tokens():
    tokens = (
        taut.Generator(constant_model()).generate([1], max_tokens=3, repetition_penalty=9).tokens
    )
    assert tokens == [3, 4, 1]


def test_the_folder_gives_the_stop_tokens_the_sampling_and_the_context(tmp_path):
    folder = chat_model(tmp_path / "base", max_position_embeddings=40)
    free = taut.Generator(folder).generate(CHAT)
    prompt = taut.Tokenizer(folder).chat(CHAT, generation_prompt=True)
    assert (free.ended_by, len(prompt + free.tokens)) == ("context_length", 40)
    with pytest.raises(taut.InputError, match="too long: it has 40 tokens"):
        taut.Generator(folder).generate(prompt_of(40))

    stop = free.tokens[4]
    settings = {"eos_token_id": [499, stop], "do_sample": True, "num_beams": 4}
    (folder / "generation_config.json").write_text(json.dumps(settings))
    with pytest.warns(UserWarning, match="num_beams"):
        generator = taut.Generator(folder)
    result = generator.generate(prompt, temperature=0)
    assert result.tokens == free.tokens[: free.tokens.index(stop) + 1]
    assert result.ended_by == "stop_token"
    assert generator.generate(prompt).tokens != result.tokens


def test_the_text_streams_in_whole_characters_and_can_be_ended(tmp_path):
    folder = chat_model(tmp_path / "base")
    generator, pieces = taut.Generator(folder), []
    result = generator.generate("Hello", max_tokens=200, temperature=5, on_token=pieces.append)
    assert len(pieces) == len(result.tokens)
    assert "" in pieces
    assert "".join(pieces) == result.text == taut.Tokenizer(folder).decode(result.tokens)
    ended = generator.generate("Hello", on_token=lambda _: False)
    assert (len(ended.tokens), ended.ended_by) == (1, "on_token")
    with pytest.raises(ZeroDivisionError):
        generator.generate("Hello", on_token=lambda _: 1 / 0)
    assert generator.generate("Hello", max_tokens=200, temperature=5).text == result.text


def test_a_trainer_writes_what_it_has_learnt_and_trains_on_as_before(tmp_path):
    folder = chat_model(tmp_path / "base")
    ids = np.array([prompt_of(12, 500)])
    batch = {"input_ids": ids, "labels": ids}

    def make():
        loss = taut.CrossEntropy("logits", shift=True)
        return taut.Trainer(folder, loss, taut.AdamW(0.02), lora=taut.LoRA(8, dropout=0.01))

    curious, quiet = make(), make()
    assert curious.generate(ids[0, :3], max_tokens=9).tokens != ids[0, 3:].tolist()
    for each in (curious, quiet):
        each.steps([batch] * 60)
    assert curious.generate(ids[0, :3], max_tokens=9).tokens == ids[0, 3:].tolist()
    assert curious.step(batch)["loss"] == quiet.step(batch)["loss"]
    curious.save("checkpoint.onnx")
    resumed = taut.Generator("checkpoint.onnx").generate("Hello", max_tokens=5)
    assert resumed.text == curious.generate("Hello", max_tokens=5).text
    curious.save_adapters("adapters/")
    merged = taut.Generator(folder, adapters="adapters/")
    assert merged.generate(ids[0, :3], max_tokens=9).tokens == ids[0, 3:].tolist()
    assert (
        merged.generate("Hello", max_tokens=5).text == curious.generate("Hello", max_tokens=5).text
    )


def test_the_command_gives_the_same_and_stays_within_its_minimum(tmp_path):
    folder = chat_model(tmp_path / "base")
    expected = taut.Generator(folder).generate(CHAT, max_tokens=150, top_k=9, seed=4)
    job = f"generate {folder} --chat --prompt Hello --max-tokens 150 --top-k 9 --seed 4"
    result = run_json(job)
    assert (result["text"], result["tokens"]) == (expected.text, expected.tokens)
    assert result["tokens_per_second"] > 0
    assert run(job).stdout.split() == expected.text.split()
    minimum = minimum_of_command(job)
    assert peak_bytes(f"{job} --memory {minimum}") <= minimum


def test_a_budget_serves_texts_of_any_length_and_outlives_a_refusal(tmp_path):
    folder = chat_model(tmp_path / "base", width=512, layers=6, max_position_embeddings=10**6)
    expected = taut.Generator(folder).generate("Hello", max_tokens=70).tokens
    with pytest.raises(taut.BudgetError) as refusal:
        taut.Generator(folder, memory=1, offload=".").generate("Hello", max_tokens=300)
    minimum = refusal.value.minimum_bytes
    assert minimum < (folder / "model.safetensors").stat().st_size + 20 * 2**20
    tight = taut.Generator(folder, memory=minimum, offload=".")
    for most, count in [(2, 2), (300, 70), (2, 2)]:
        goes_on = iter([True] * (count - 1) + [False])
        result = tight.generate("Hello", max_tokens=most, on_token=lambda _, x=goes_on: next(x))
        assert result.tokens == expected[:count]

    whole = taut.Generator(folder, memory="160MiB")
    with pytest.raises(taut.BudgetError):
        whole.generate("Hello", max_tokens=20_000)
    assert whole.generate("Hello", max_tokens=2).tokens == expected[:2]


def test_a_character_that_is_cut_off_leaves_those_before_it(tmp_path):
    spelt = "😀😀".encode()
    vocabulary = {"a": 0} | {f"<0x{x:02X}>": i + 1 for i, x in enumerate(spelt[:4])}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, [], byte_fallback=True))
    tokenizer.decoder = tokenizers.decoders.ByteFallback()
    (tmp_path / "base").mkdir()
    tokenizer.save("base/tokenizer.json")
    onnx.save(chain_model(np.eye(5, dtype=np.float32)[[1, 2, 3, 4, 1]]), "base/model.onnx")
    generator = taut.Generator("base")
    assert generator.generate("a", max_tokens=8).text == "😀😀"
    assert generator.generate("a", max_tokens=5).text == "😀\ufffd"


@pytest.mark.parametrize(
    ("prompt", "settings", "complaint"),
    [
        ([], {}, "no tokens"),
        ([-1], {}, "token id -1"),
        ([5], {}, "5"),
        ("text", {}, "no tokenizer.json"),
        ([0], {"top_p": 0}, "top_p"),
        ([0], {"temperature": -1}, "temperature"),
        ([0], {"max_tokens": 0}, "max_tokens"),
    ],
)
def test_bad_requests_are_named(prompt, settings, complaint):
    with pytest.raises(taut.InputError, match=complaint):
        taut.Generator(constant_model()).generate(prompt, **settings)


def test_a_model_of_another_kind_is_refused():
    onnx.save(parse("g (float[2] x) => (float[2] y) { y = Relu(x) }", {}), "model.onnx")
    assert "input_ids" in error_of("generate model.onnx --prompt Hello")
