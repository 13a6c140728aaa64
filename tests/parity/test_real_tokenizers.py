"""Tokenizers and chat templates from Hugging Face, which the first run downloads."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import tokenizers
import transformers
from huggingface_hub import hf_hub_download

import taut
from chat_templates import CHAT, STYLES, tagged, untagged
from small_tokenizers import assert_agrees

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
XLM_R = "FacebookAI/xlm-roberta-base"
# Each has the text of the tokens that end and that pad a text.
MODELS = {
    "google-bert/bert-base-uncased": (None, "[PAD]"),
    "FacebookAI/roberta-base": ("</s>", "<pad>"),
    XLM_R: ("</s>", "<pad>"),
    "google-t5/t5-small": ("</s>", "<pad>"),
    "openai-community/gpt2": ("<|endoftext|>", None),
    "openai/whisper-tiny": ("<|endoftext|>", "<|endoftext|>"),
    SMOLLM2: ("<|im_end|>", "<|im_end|>"),
}


def downloaded(model):
    for name in ("config.json", "tokenizer_config.json"):
        hf_hub_download(model, name)
    return Path(hf_hub_download(model, "tokenizer.json"))


@pytest.mark.parametrize("model", MODELS)
def test_ids_and_decoded_text_equal_those_of_tokenizers(model):
    file = downloaded(model)
    ours, theirs = taut.Tokenizer(file.parent), tokenizers.Tokenizer.from_file(str(file))
    assert_agrees(ours, theirs, 2000)
    assert [ours.end_id, ours.padding_id] == [x and theirs.token_to_id(x) for x in MODELS[model]]


def test_a_vocabulary_of_250_000_tokens_opens_in_little_memory():
    program = """if True:
        import pathlib, sys, taut
        def peak():
            status = pathlib.Path("/proc/self/status").read_text()
            return int(status.split("VmHWM:")[1].split()[0])
        before = peak()
        taut.Tokenizer(sys.argv[1])
        print(peak() - before)"""
    kibibytes = int(subprocess.check_output([sys.executable, "-c", program, downloaded(XLM_R)]))
    assert kibibytes < 32 << 10


def as_in_transformers(file):
    """A model's own class rebuilds the steps, and SmolLM2's then lacks the one for digits."""
    config = json.loads((file.parent / "tokenizer_config.json").read_text())
    settings = {
        key: config[key] for key in ("bos_token", "eos_token", "chat_template") if key in config
    }
    return transformers.PreTrainedTokenizerFast(tokenizer_file=str(file), **settings)


def assert_same_chats(ours, theirs, marked_template):
    for messages in (CHAT, CHAT[1:], CHAT[:6], CHAT[1:2]):
        prompts = messages[-1]["role"] == "user"
        chat = ours.render_chat(messages, generation_prompt=prompts)
        options = {"add_generation_prompt": prompts}
        assert chat.text == theirs.apply_chat_template(messages, tokenize=False, **options)
        expected = theirs.apply_chat_template(
            messages, chat_template=marked_template, return_assistant_tokens_mask=True, **options
        )
        assert chat.ids == ours.chat(messages, generation_prompt=prompts) == expected["input_ids"]
        assert chat.learnt == expected["assistant_masks"]


def test_smollm2s_chats_equal_those_of_transformers():
    file = downloaded(SMOLLM2)
    theirs = as_in_transformers(file)
    # Its template has no generation tags, so transformers gets one that writes the same with them.
    alone = theirs.apply_chat_template([{"role": "user", "content": ""}], tokenize=False)
    opening = json.dumps(alone[: alone.index("<|im_start|>user")])
    turns = tagged(STYLES["plain turns"]).replace("<|start|>", "<|im_start|>")
    marked = f"{{{{ {opening} if messages[0].role != 'system' }}}}" + turns
    assert_same_chats(taut.Tokenizer(file.parent), theirs, marked.replace("<|end|>", "<|im_end|>"))


@pytest.mark.parametrize("model", ["FacebookAI/roberta-base", "google-t5/t5-small"])
def test_learnt_tokens_equal_the_assistant_mask_of_transformers(model, tmp_path):
    """The first trims the spaces off its tokens' places, and the second normalises its text."""
    file = downloaded(model)
    theirs = as_in_transformers(file)
    shutil.copy(file, tmp_path)
    theirs.eos_token = "</s>"
    (tmp_path / "tokenizer_config.json").write_text('{"eos_token": "</s>"}')
    spaced = "{% for m in messages %}{{ m.role }}:«  {{ m.content }} \ufb01 »x{% endfor %}"
    for style in [*STYLES.values(), spaced]:
        (tmp_path / "chat_template.jinja").write_text(tagged(style))
        theirs.chat_template = untagged(style)
        assert_same_chats(taut.Tokenizer(tmp_path), theirs, tagged(style))
