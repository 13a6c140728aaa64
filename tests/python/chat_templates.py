"""Templates for the tests: single features of Jinja, and chats in the styles of known families."""

VARIABLES = {
    "words": ["b", "A", "c", "a"],
    "numbers": [3, 1, 2],
    "text": " Grüße, two\nlines ",
    "table": {"b": 1, "a": [None, True, 2.5]},
}

# Each of these is printed as a list, which shows the kind of each value too.
EXPRESSIONS = [
    "1 + 2 * 3 - -4, 2 ** 3 ** 2, -2 ** 2, 7 / 2, 2 ** -1, 1.5 + true, 1 ~ 2 * 3 ~ none",
    "7 // 2, -7 // 2, 7 % -3, -7 % 3, 7.5 // 2, -7.5 % 2, 5 // -1, (-1) ** 99",
    "1e3, 1e16, 1.5e-7, 0.1 + 0.2, 100.0, 1e15, 0.0001, 2E+2",
    "'ab' * 2, 2 * [1], 'a' * -1, numbers + [4], (1,) + (2,), (), {'a': {'b': 1}, 2: 3,}",
    r"""'a' "b", 'it\'s', "\"\t\x41\u00e9\101", '\\', '}}', "'\"", '\u200b\x00\U0001f600'""",
    "1 < 2 < 2, 1 <= 1.0, 'a' < 'B', [1, 2] < [1, 3], 1 == true, (1,) == [1], 2 != 2, 3 >= 4",
    "'two' in text, 'a' in table, 4 not in numbers, not 1 in numbers, 1 in missing",
    "table == {'a': table.a, 'b': 1}, missing == other, none == missing",
    "0 or '' or 'x', 1 and [] and 2, not {}, 'a' if 0 else 'b' if 1 else 'c', ('a' if 0) ~ 'b'",
    "text[1], text[-2], text[99], text[2:5], text[::-1], text[-4:], text[5:1:-2], text[:-99]",
    "words[0], words.1, words[-1], words[4], words[1:], words[::2], words[::-1], words[9:2:-1]",
    "table.b, table['a'][2], table.c, table.b.c, none.a, [[1, 2]].0.1, table.items is defined",
    "table.get('b'), table.get('c'), table.get('c', 5), table.keys() | list, table.copy()",
    "table.values() | list, table.items() | list, table | items | list, missing | items | list",
    "text.strip(), text.lstrip(' Gü'), text.rstrip(), text | trim, text | trim(' s'), 5 | trim",
    "text.split(), text.split(' '), text.split(None, 1), text.split('e', maxsplit=1), ''.split()",
    "text.rsplit(' ', 2), text.rsplit(None, 1), text.splitlines(), 'a\\r\\n\\nb\\n'.splitlines()",
    "text.startswith(' G'), text.endswith(('x', 's ')), text.find('e'), text.find('?')",
    "text.count('e'), 'abc'.removeprefix('a'), 'abc'.removesuffix('b'), '-'.join(words)",
    "text.replace('e', '3'), 'äb'.replace('', '.'), text | replace(' ', 1, 2)",
    "text.upper(), text | lower, 'aB c'.capitalize(), \"it's a-b\".title(), \"it's a-b\" | title",
    "'{} {{{}}} {x}'.format(1, 'b', x=none), '{1}{0}'.format('a', 'b')",
    "text | length, words | count, table | length, missing | length, words.index('c')",
    "missing | default('x'), '' | d('x'), '' | default('x', true), missing | d, none | d(1)",
    "'12' | int, ' 2.7' | int, 'x' | int, 'x' | int(7), -2.7 | int, '1.5' | float, -3 | abs",
    "none | int, true | int, 2 | float, table | string, missing | string, 2.0 | string",
    "words | first, words | last, [] | first, text | list, words | reverse | list, 'äb' | reverse",
    "words | sort, words | sort(true, true), words | unique | list, words | max, numbers | min",
    "table | dictsort, {'a': 2, 'b': 1} | dictsort(by='value'), table | dictsort(reverse=true)",
    "numbers | sum, numbers | join(', '), messages | join('/', attribute='role'), table | join",
    "words | map('upper') | list, messages | map(attribute='x', default=0) | list",
    "[table] | map(attribute='a.2') | list, words | map('replace', 'a', 'z') | join",
    "numbers | select('odd') | list, numbers | reject('>', 1) | list, [0, 1] | select | list",
    "messages | selectattr('role', 'equalto', 'user') | list | length, none | select | list",
    "messages | rejectattr('role', 'in', ['user']) | first, 1 if [] | select else 0",
    "text | indent, 'a\\n\\nb\\n' | indent(2, true), 'a\\n\\nb' | indent('>', blank=true)",
    "table | tojson, text | tojson, '\"\\x01\\x7f<\U0001f600' | tojson(ensure_ascii=true)",
    "table | tojson(indent=2, sort_keys=true), {1: [], none: {} } | tojson(indent=1)",
    "table | tojson(separators=(',', ':')), '<a&\"' | e | length, text | safe | length",
    "missing is defined, missing is undefined, none is none, 1 is not string, table is mapping",
    "text is iterable, table is sequence, 1 is iterable, true is number, true is integer",
    "1 is true, false is false, 1.0 is float, true is boolean, 4 is even, 9 is divisibleby 3",
    "1 is sameas true, none is sameas none, 1 is in numbers, 2 is ge(2), range is callable",
    "range(3) | list, range(1, 8, 3) | list, range(2, -1, -1) | list, range(*[1, 3]) | list",
    "dict(a=1), dict(table, b=2, **{'c': 3}), dict([('a', 1)]), strftime_now('%Y %%')[4:]",
    "bos_token, eos_token, tools, add_generation_prompt",
]

STATEMENTS = [
    "a\n  {% if true %}\n  b\n  {% endif %}\nc\n\n",
    "a \n {%- if true -%} \n b {{- 1 -}} \n c {%+ endif +%}\n d\n  {%+ if true %}e{% endif %}",
    "  {# one #}\n x {#- two\n -#} y {# {{ #}\n\t{{ 1 }}\n {% set a = 1 %} {% set b = 2 %}\n z",
    "a\r\n{% if 1 %}\r\nb\rc{% endif %}{{ 'd\r\ne' }} { {x} }\r\n",
    "  {% raw %}\n{{ a }} {% if %}\n  {% endraw %}\nb {%- raw -%} c {%- endraw -%} d",
    "{% for n in numbers %}{% if n == 1 %}a{% elif n == 2 %}b{% else %}c{% endif %}{% endfor %}",
    "{% for w in words if w != 'c' %}{{ [loop.index, loop.index0, loop.revindex, loop.revindex0, "
    "loop.first, loop.last, loop.length, loop.previtem, loop.nextitem, loop.cycle(1, 2)] }}"
    "{% endfor %}",
    "{% for k, v in table.items() %}{{ k }}={{ v }}{% for c in k ~ 'é' %}{{ loop.index }}{{ c }}"
    "{% endfor %}{{ loop.index }}{% endfor %}{% for k in table %}{{ k }}{% endfor %}",
    "{% for x in missing %}a{% else %}b{% endfor %}{% for x in [1] %}{% break %}{% else %}c"
    "{% endfor %}{% for a, (b, c) in [(1, (2, 3))] %}{{ a + b + c }}{% else %}d{% endfor %}",
    "{% for n in range(9) %}{% if n is odd %}{% continue %}{% elif n > 5 %}{% break %}{% endif %}"
    "{{ n }}{% endfor %}",
    "{% set x = 1 %}{% for n in numbers %}{{ x }}{% set x = n %}{{ x }}{% endfor %}{{ x }}{{ n }}"
    "{% if x %}{% set y, z = 2, 3 %}{% endif %}{{ y, z }}",
    "{% set ns = namespace(sum=0, seen=[]) %}{% for n in numbers %}{% set ns.sum = ns.sum + n %}"
    "{% set ns.seen = ns.seen + [n] %}{% endfor %}{{ ns.sum }}{{ ns['seen'] }}{{ ns.other }}",
    "{% set a | trim | upper %} x{{ 1 }}{% set b = 2 %} {% endset %}[{{ a }}{{ b }}]"
    "{% filter replace('a', 'b') | upper %}aca{% endfilter %}",
    "{% macro m(a, b=a * 2, c=none) %}{{ a }}{{ b }}{{ c }}{{ g }}{{ n }}{% endmacro %}"
    "{% set g = 'g' %}{% for n in [7] %}{{ m(1) }}{{ m('x', c=3) | upper }}{% endfor %}",
    "{% macro show(x) %}{% if x is mapping %}{% for k in x %}{{ k }}:{{ show(x[k]) }}{% endfor %}"
    "{% elif x is iterable %}<{% for y in x %}{{ show(y) }}{% endfor %}>{% else %}{{ x }};"
    "{% endif %}{% endmacro %}{{ show(table) }}",
    "{% for n in numbers %}{% macro near(x) %}{{ n }}{{ x is defined }}{% endmacro %}{{ near() }}"
    "{% endfor %}{% if false %}{{ text | wordwrap }}{% endif %}",
]

# In these, « and » stand where the generation tags belong.
STYLES = {
    "plain turns": """
{%- for m in messages %}
    {{- '<|start|>' + m['role'] + '\\n' }}
    {%- if m.role == 'assistant' %}«{{ m.content + '<|end|>\\n' }}»
    {%- else %}{{ m.content + '<|end|>\\n' }}{% endif %}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|start|>assistant\\n' }}{% endif %}""",
    "alternating turns with the system's text in the first": """
{{- bos_token }}
{%- set has_system = messages[0].role == 'system' %}
{%- for m in messages[1 if has_system else 0:] %}
    {%- if (m.role == 'user') != loop.index is odd %}
        {{- raise_exception('The turns must alternate.') }}
    {%- elif m.role == 'user' %}
        {{- 'Q: ' ~ (messages[0].content ~ ' ' if has_system and loop.first) ~ m.content | trim }}
        {{- '\\nA:' }}
    {%- else %}«{{ ' ' + m.content | trim + eos_token }}»
    {%- endif %}
{%- endfor %}""",
    "the system's text in the last question": """
{%- set turns = messages | rejectattr('role', 'eq', 'system') | list %}
{%- for m in turns %}
    {%- if m.role == 'assistant' %}«{{ m.content }}<|end|>»
    {%- else %}
        {{- messages[0].content if loop.last and turns != messages }}{{ m.content }}<|start|>
    {%- endif %}
{%- endfor %}""",
    "reasoning only in the last turn": """
{%- for m in messages %}
    {{- '<|start|>' ~ m.role ~ '\\n' }}
    {%- if m.role != 'assistant' %}{{ m.content }}<|end|>
    {%- else %}«
        {%- set parts = m.content.split('</think>') %}
        {{- parts[0] ~ '</think>' if loop.last and parts[1] else '</think>' if loop.last }}
        {{- parts[-1] }}<|end|>»
    {%- endif %}
{%- endfor %}
{{- '<|start|>assistant\\n' if add_generation_prompt }}""",
    "a token that ends the chat": """
{%- for m in messages %}
    {{- '<|start|>' ~ m.role ~ '\\n' }}
    {%- if m.role != 'assistant' %}{{ m.content }}<|end|>
    {%- else %}«{{ m.content }}<|end|>{{ '<|pad|>' if loop.last and not add_generation_prompt }}»
    {%- endif %}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|start|>assistant\\n' }}
{%- elif messages[-1].role != 'assistant' %}<|pad|>{% endif %}""",
}


def tagged(style):
    return style.replace("«", "{% generation %}").replace("»", "{% endgeneration %}")


def untagged(style):
    """Comments trim the white space around them as the tags do."""
    return style.replace("«", "{# #}").replace("»", "{# #}")


FEATURES = [f"{{{{ [{x}] }}}}" for x in EXPRESSIONS] + STATEMENTS
ALL = FEATURES + [form(style) for style in STYLES.values() for form in (tagged, untagged)]
CHAT = [
    {"role": "system", "content": "Answer in few words."},
    {"role": "user", "content": "When does the ferry leave? "},
    {"role": "assistant", "content": "<think>It is Monday.</think>At dawn, 明日."},
    {"role": "user", "content": "At dawn?"},
    {"role": "assistant", "content": "At dawn"},
    {"role": "user", "content": "Thanks\n"},
    {"role": "assistant", "content": "<think>That is all.</think>Größere Häuser!"},
]
