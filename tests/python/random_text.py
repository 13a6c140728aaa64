"""Seeded text for tokenizers: prose, and characters from all over Unicode."""

import functools
import random
import unicodedata

PROSE = [
    "The ferry leaves the harbour at 6:45, whatever the weather.",
    "We don't sell bread; it's baked for 1,250 guests, and they've paid.",
    "Nobody came.  The hall   stayed empty\tuntil\r\nnoon.\n\n",
    "Größere Häuser stehen am Fluß. L'été, on mange dehors à İzmir.",
    "Вечером пошёл снег. ΟΔΟΣ προς τη θάλασσα.",
    "明日は雨が降ります。今天的风很大。한국어 문장입니다.",
    "नदी के किनारे गाँव है। القطار يصل مساء.",
    "def area(r):\n    return 3.14159 * r ** 2  # m²\n",
]
# Spaces, marks, joiners, ligatures and emoji are where tokenizers differ most.
AWKWARD = [
    *" \t\n\r\x0b\x0c\x1c\x85\xa0\u1680\u180e\u2003\u200b\u200c\u200d\u2028\u2581\u3000\ufeff",
    *"\x00\x7f\xad\u0301\u0323\u0308\u0345\u1100\u1161\u11a7\u11a8\uac00\u212b\ufb01\ufdfa",
    *"'.,!?#_-09\xbd\u2167\u0663\u0130\u03a3\ue000\uff76\uff9e\ufffd",
    *["  ", "   ", "\r\n", "'s", "'LL", " n't", "##", "\U0001f469\u200d\U0001f52c", "\U0001f1ee"],
]


@functools.cache
def settled_characters():
    """Those of Unicode 3.2 whose categories have not changed since.

    Each library has the tables of another version, and they agree on these.
    """
    old = unicodedata.ucd_3_2_0
    return [
        c
        for c in map(chr, range(0x20100))
        if old.category(c) == unicodedata.category(c) not in ("Cn", "Cs", "Co")
        # Ideographs and Hangul would otherwise be most of what is drawn.
        and (ord(c) % 32 == 0 or not 0x3400 <= ord(c) < 0xD800)
    ]


def random_texts(seed, count, extras=()):
    """`extras` are further parts to draw from, such as a tokenizer's added tokens."""
    draw = random.Random(seed)
    words = " ".join(PROSE).split(" ")
    pools = [settled_characters(), AWKWARD, words, [" "], [*extras] or words]
    texts = ["", " ", *PROSE]
    while len(texts) < count:
        chosen = draw.choices(pools, [draw.random() for _ in pools], k=draw.randint(1, 24))
        texts.append("".join(map(draw.choice, chosen)))
    return texts
