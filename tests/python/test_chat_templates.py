"""Chat templates against Jinja itself, the learnt tokens, and faulty templates and messages."""

import json
from datetime import datetime

import pytest
from jinja2.sandbox import ImmutableSandboxedEnvironment

import taut
from chat_templates import CHAT, FEATURES, STYLES, VARIABLES, tagged, untagged
from small_tokenizers import byte_level, write_chat_tokenizer

LACKING, DAMAGED, UNSUITED = taut.UnsupportedError, taut.ModelError, taut.InputError


@pytest.fixture
def with_template(tmp_path):
    return lambda template: taut.Tokenizer(write_chat_tokenizer(tmp_path, template))


def by_jinja(template, messages, **variables):
    """Renders with the settings of transformers."""
    jinja = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    jinja.filters["tojson"] = lambda x, **style: json.dumps(x, **{"ensure_ascii": False} | style)
    jinja.globals["strftime_now"] = datetime.now().strftime
    usual = {"bos_token": "<|start|>", "eos_token": "<|end|>", "tools": None}
    usual |= {"add_generation_prompt": False, "messages": messages}
    return jinja.from_string(template).render(usual | variables)


@pytest.mark.parametrize("template", FEATURES, ids=lambda template: ascii(template[:40]))
def test_a_template_renders_as_in_jinja(template, with_template):
    found = with_template(template).render_chat(CHAT[:2], **VARIABLES).text
    assert found == by_jinja(template, CHAT[:2], **VARIABLES)


@pytest.mark.parametrize("form", [tagged, untagged])
@pytest.mark.parametrize("style", STYLES)
def test_the_assistants_turns_are_learnt(style, form, with_template):
    tokenizer, reference = with_template(form(STYLES[style])), byte_level()
    marks = STYLES[style].replace("«", "{# #}{{ '«' }}{# #}").replace("»", "{# #}{{ '»' }}{# #}")
    for messages in (CHAT, CHAT[1:], CHAT[:6], CHAT[:3], CHAT[:2]):
        prompts = messages[-1]["role"] == "user"
        text, is_inside, is_assistants = "", False, []
        for character in by_jinja(marks, messages, add_generation_prompt=prompts):
            if character in "«»":
                is_inside = character == "«"
            else:
                text += character
                is_assistants.append(is_inside)
        expected = reference.encode(text)

        chat = tokenizer.render_chat(messages, generation_prompt=prompts)
        assert chat.text == text
        assert chat.ids == tokenizer.chat(messages, generation_prompt=prompts) == expected.ids
        assert chat.learnt == [any(is_assistants[a:b]) for a, b in expected.offsets]


def test_a_call_of_a_tool_is_learnt_though_the_turns_before_it_change(with_template):
    tokenizer = with_template(
        "{% for m in messages %}{{ 'Now: ' if loop.last and m.role == 'user' }}<|start|>"
        "{{ m.tool_calls | tojson if m.tool_calls else m.content }}<|end|>{% endfor %}"
    )
    call = {"role": "assistant", "content": None, "tool_calls": [{"name": "clock"}]}
    chat = tokenizer.render_chat([CHAT[1], call, {"role": "tool", "content": "6:45"}])
    learnt = [token for token, is_learnt in zip(chat.ids, chat.learnt, strict=True) if is_learnt]
    assert tokenizer.decode(learnt, special_tokens=True) == '[{"name": "clock"}]<|end|>'


def test_a_generation_tag_in_a_macro_renders_but_gives_no_mask(with_template):
    tokenizer = with_template(tagged("{% macro turn() %}«Yes»{% endmacro %}{{ turn() | upper }}"))
    assert tokenizer.decode(tokenizer.chat(CHAT)) == "YES"
    with pytest.raises(LACKING, match="cannot tell where the text of a generation tag ends up"):
        tokenizer.render_chat(CHAT)


def test_the_template_may_be_in_the_config(tmp_path):
    def text_with(stored, **variables):
        (tmp_path / "tokenizer_config.json").write_text(json.dumps({"chat_template": stored}))
        tokenizer = taut.Tokenizer(tmp_path)
        return tokenizer.decode(tokenizer.chat(CHAT, **variables))

    write_chat_tokenizer(tmp_path, "own file")
    assert text_with("config") == "own file"
    (tmp_path / "chat_template.jinja").unlink()
    assert text_with("config") == "config"
    several = [{"name": name, "template": name} for name in ("tool_use", "default", "rag")]
    assert (text_with(several), text_with(several, tools=[])) == ("default", "tool_use")
    with pytest.raises(DAMAGED, match="has no chat template\n  hint"):
        text_with(None)


GROWING = (
    "{% set ns = namespace(x=START) %}{% for i in range(99) %}{% set ns.x = NEXT %}{% endfor %}"
)


@pytest.mark.parametrize(
    ("template", "error", "message"),
    [
        ("a\n{% if 1 %}\n", DAMAGED, 'line 2: "endif" is needed in place of the end of the'),
        (
            "\n\n{{ 1 + }}",
            DAMAGED,
            "line 3: an expression is needed in place of the end of the tag",
        ),
        ("{{ 'a }}", DAMAGED, "a string is not closed"),
        ("{% endfor %}", DAMAGED, 'in place of "endfor"'),
        ("{% break %}", DAMAGED, '"break" is outside a loop'),
        ("{% include 'a' %}", LACKING, 'does not implement the tag "include"'),
        (
            "\n{{ 'a' | wordwrap }}",
            LACKING,
            'line 2: Taut does not implement the filter "wordwrap"',
        ),
        ("{{ 1 is escaped }}", LACKING, 'the test "escaped"'),
        ("{{ 'a'.zfill(3) }}", LACKING, 'the string method "zfill"'),
        ("{{ messages.append(1) }}", LACKING, 'the list method "append"'),
        ("{{ lipsum() }}", LACKING, 'the function "lipsum"'),
        ("{{ '7' | int(base=8) }}", LACKING, 'the argument "base"'),
        ("{{ 2 ** 64 }}", LACKING, "more than 64 bits"),
        ("{{ raise_exception('No ' ~ 1) }}", UNSUITED, "these messages\n  line 1: No 1"),
        ("{{ 'a' + messages[0].name }}", UNSUITED, 'a string and the undefined "name"'),
        ("{{ missing.role }}", UNSUITED, '"role" is looked up in the undefined "missing"'),
        ("{{ 1 // 0 }}", UNSUITED, "divided by zero"),
        ("{{ " + "(" * 99 + " }}", LACKING, "more than 64 deep"),
        ("{{ 1" + " + 1" * 999 + " }}", LACKING, "more than 400 deep"),
        ("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", LACKING, "more than 400 deep"),
        (GROWING.replace("NEXT", "[ns.x]"), LACKING, "more than 64 deep"),
        (GROWING.replace("START", "'a'").replace("NEXT", "ns.x * 2"), LACKING, "than 32 MiB"),
        ("{% for a in range(9999) %}" * 3 + "{% endfor %}" * 3, LACKING, "than 10000000 steps"),
        (
            GROWING.replace("99", "60").replace("NEXT", "[ns.x, ns.x]") + "{{ ns.x == ns.x }}",
            LACKING,
            "than 10000000 steps",
        ),
        ("a" * (2**20 + 1), LACKING, "larger than 1 MiB"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_a_faulty_template_is_an_error_only_for_chats(template, error, message, with_template):
    tokenizer = with_template(template)
    assert tokenizer.decode(tokenizer.encode("plain text")) == "plain text"
    with pytest.raises(error, match=message):
        tokenizer.chat(CHAT)


def test_the_keyword_of_transformers_for_a_prompt_is_not_ignored(tmp_path):
    with pytest.raises(UNSUITED, match="hint: the option is called generation_prompt"):
        taut.Tokenizer(write_chat_tokenizer(tmp_path)).chat(CHAT, add_generation_prompt=True)


def test_null_values_are_dropped_and_reasoning_has_both_its_usual_names(with_template):
    message = {"role": "a", "content": None, "reasoning": "Hm"}
    text = with_template("{{ messages[0] | tojson }}").render_chat([message]).text
    names = ("reasoning", "reasoning_content", "thinking")
    assert json.loads(text) == {"role": "a"} | dict.fromkeys(names, "Hm")


def test_a_template_must_be_utf8(tmp_path):
    (write_chat_tokenizer(tmp_path) / "chat_template.jinja").write_bytes(b"caf\xe9")
    with pytest.raises(DAMAGED, match=r'\.jinja"\n  it is not valid UTF-8, from offset 3 on'):
        taut.Tokenizer(tmp_path).chat(CHAT)


@pytest.mark.parametrize(
    ("messages", "error", "message"),
    [
        ([], UNSUITED, "at least one message"),
        ([CHAT[0], {"content": "a"}], UNSUITED, r'messages\[1\] must be an object with .* "role"'),
        ([{"role": "user", "content": "\ud800"}], UNSUITED, "surrogate"),
        ([{"role": "user", "content": b"a"}], TypeError, "that JSON can hold, not bytes"),
        ("Hello", TypeError, "messages must be a list of dicts"),
    ],
)
def test_faulty_messages(messages, error, message, tmp_path):
    with pytest.raises(error, match=message):
        taut.Tokenizer(write_chat_tokenizer(tmp_path)).chat(messages)
