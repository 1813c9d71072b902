"""Small tokenizer folders, written on the spot."""

import json
import string

from tokendyno.workload.common_words import COMMON_WORDS

# Five tokens, as the mock server's template has.
TEMPLATE = "<s> user says {{ messages[0].content }} assistant says"
_BOS = {"SpecialToken": {"id": "<s>", "type_id": 0}}
_TEXT = {"Sequence": {"id": "A", "type_id": 0}}


def write_tokenizer(folder, model, pre_tokenizer, template):
    folder.mkdir()
    special = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False) | {"special": True}
    tokenizer = {
        "version": "1.0",
        "added_tokens": [{"id": 0, "content": "<s>", **special}],
        "pre_tokenizer": pre_tokenizer,
        "post_processor": {
            "type": "TemplateProcessing",
            "single": [_BOS, _TEXT],
            "pair": [_BOS, _TEXT, {"Sequence": {"id": "B", "type_id": 1}}],
            "special_tokens": {"<s>": {"id": "<s>", "ids": [0], "tokens": ["<s>"]}},
        },
        "model": model,
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": template}))
    return str(folder)


def word_tokenizer(folder, template=TEMPLATE):
    """Each word is a token, and a BOS is added."""
    vocabulary = {word: index for index, word in enumerate(dict.fromkeys(["<s>", "<unk>", *COMMON_WORDS]))}
    model = {"type": "WordLevel", "vocab": vocabulary, "unk_token": "<unk>"}
    return write_tokenizer(folder, model, {"type": "WhitespaceSplit"}, template)


def letter_tokenizer(folder):
    """Letters and a few pairs: no word is one token."""
    merges = [["t", "h"], ["e", "r"], ["i", "n"], ["th", "e"]]
    pieces = ["<s>", " ", *string.ascii_lowercase, *("".join(pair) for pair in merges)]
    model = {"type": "BPE", "vocab": {piece: index for index, piece in enumerate(pieces)}, "merges": merges}
    return write_tokenizer(folder, model, None, None)
