"""Encoding a conversation so that only the template, and never the data, can write a control token."""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from secrets import token_hex
from typing import Any
from weakref import WeakKeyDictionary

from jinja2 import TemplateError
from tokenizers import AddedToken, Tokenizer

from iclr26lib.errors import InputError, unknown

Messages = Sequence[Mapping[str, Any]]
TOOL_ROLES = ("tool", "function", "ipython", "tool_results", "observation")  # what templates call a tool's result
ROLES = ("system", "developer", "user", "assistant", *TOOL_ROLES)


def render(tokenizer: Any, messages: Messages, **options: Any) -> str:
    """The chat template's text, with the header of a reply at the end unless the last message is a reply."""
    if not tokenizer.chat_template:
        raise InputError(f"The tokenizer {tokenizer.name_or_path!r} has no chat template. Use an instruct model's.")
    options = {"add_generation_prompt": messages[-1]["role"] != "assistant"} | options
    if options.get("continue_final_message"):
        options["add_generation_prompt"] = False
    try:
        return str(tokenizer.apply_chat_template(list(messages), tokenize=False, **options))
    except TemplateError as error:
        raise InputError(f"The model's chat template refuses this conversation: {error}") from error


def without_thinking(reply: str) -> str:
    """What a model says, less its private thinking. A thought that was never closed is left out too."""
    return reply.rpartition("</think>")[2].partition("<think>")[0]


def control_tokens(tokenizer: Any) -> dict[int, str]:
    """Every added token, special or not, by id. Runs of white space, which SentencePiece writes as ▁, are text."""
    added = tokenizer.added_tokens_decoder.items()
    return {i: token.content for i, token in added if token.special or token.content.replace("▁", " ").strip()}


class _TextOnly:
    """A copy of a tokenizer that knows no control token. In their place it has one secret marker."""

    def __init__(self, tokenizer: Any) -> None:
        if not hasattr(tokenizer, "backend_tokenizer"):
            raise InputError("Safe encoding needs a tokenizer that is backed by the tokenizers library")
        self.controls, self.marker = control_tokens(tokenizer), token_hex(16)
        settings = json.loads(tokenizer.backend_tokenizer.to_str())
        kept = [token for token in settings["added_tokens"] if token["id"] not in self.controls]
        plain = {"added_tokens": kept, "post_processor": None, "truncation": None, "padding": None}
        self.copy = Tokenizer.from_str(json.dumps(settings | plain))
        self.copy.add_tokens([AddedToken(self.marker, normalized=False)])
        self.strips = {token["id"]: (token["lstrip"], token["rstrip"]) for token in settings["added_tokens"]}
        # A vocabulary that lacks a letter can only write its own "unknown", which is let through unless it ends a turn.
        unknown = {settings["model"].get("unk_id"), self.copy.token_to_id(settings["model"].get("unk_token") or "")}
        self.unknown = unknown - {tokenizer.eos_token_id, tokenizer.bos_token_id}
        self.own_ids = {token["content"]: token["id"] for token in kept}  # a copy numbers its added tokens afresh

    def is_control(self, token: int, source: str) -> bool:
        """Whether `token`, which was made from the text `source`, is more than a letter that the vocabulary lacks."""
        return token in self.controls and (token not in self.unknown or source.strip() == self.controls[token])

    def spelled(self, control: int) -> list[int]:
        """Some vocabularies hold a control token as an ordinary piece too. It is then spelled letter by letter."""
        ids = [piece.id for letter in self.controls[control] for piece in self.copy.model.tokenize(letter)]
        if (self.controls.keys() - self.unknown) & set(ids):
            raise InputError(f"This tokenizer cannot write {self.controls[control]!r} except as a control token")
        return ids

    def encode(self, text: str, controls: list[int]) -> list[int]:
        """`text`, with each marker in it replaced by the next of `controls`."""
        encoding, ids, waiting = self.copy.encode(text), [], iter(controls)
        for token, piece, (start, end) in zip(encoding.ids, encoding.tokens, encoding.offsets, strict=True):
            if piece == self.marker:
                ids.append(next(waiting))
            else:
                token = self.own_ids.get(piece, token)
                ids.extend(self.spelled(token) if self.is_control(token, text[start:end]) else [token])
        return ids


_copies: WeakKeyDictionary[Any, _TextOnly] = WeakKeyDictionary()


def _text_only(tokenizer: Any) -> _TextOnly:
    if tokenizer not in _copies or _copies[tokenizer].controls != control_tokens(tokenizer):
        _copies[tokenizer] = _TextOnly(tokenizer)
    return _copies[tokenizer]


def _pieces(tokenizer: Any, messages: Messages, suspects: list[int], options: dict[str, Any]) -> list[str]:
    """The rendered conversation, cut so that the template's text is at even places and the suspects' at odd ones."""
    secret = token_hex(16)

    def rendered(hidden: Collection[int]) -> str:
        masked = [{**m, "content": f"{secret}{i}x"} if i in hidden else m for i, m in enumerate(messages)]
        return render(tokenizer, masked, **options)

    pieces = re.split(rf"{secret}(\d+)x", skeleton := rendered(set(suspects)))
    turns = [int(turn) for turn in pieces[1::2]]
    if dropped := set(suspects) - set(turns):
        raise InputError(f"The model's chat template leaves out the {messages[min(dropped)]['role']!r} message")
    pieces[1::2] = [messages[turn]["content"] for turn in turns]
    if "".join(pieces) != rendered(()):  # the template edits what it is given: it may trim it, or quote it as JSON
        for place, turn in enumerate(turns):
            before, _, after = skeleton.partition(f"{secret}{turn}x")
            shown = rendered(set(suspects) - {turn})
            if shown.startswith(before) and shown[len(before) :].endswith(after):
                pieces[2 * place + 1] = shown[len(before) : len(shown) - len(after)]
    return pieces


def safe_encode(
    tokenizer: Any, messages: Messages, untrusted: Collection[str] = frozenset({"tool"}), **options: Any
) -> list[int]:
    """The token ids of a conversation, in which no message of an `untrusted` role can produce a control token.

    Its text is kept, and is spelled in ordinary pieces. Harmless text gets the ids that `apply_chat_template` gives,
    and `options` go to that function. "tool" covers every one of `TOOL_ROLES`. Give the ids to the model: decoding
    and encoding them again undoes the work.
    """
    untrusted = {untrusted} if isinstance(untrusted, str) else set(untrusted)
    if not len(messages) or not all(isinstance(m, Mapping) and isinstance(m.get("role"), str) for m in messages):
        raise InputError("messages must be a list of one or more dicts, each with a 'role' and a 'content'")
    if strange := untrusted - {*ROLES, *(m["role"] for m in messages)}:  # a slip here would switch the guard off
        raise unknown("role", min(strange), ROLES)
    untrusted |= set(TOOL_ROLES) if untrusted & set(TOOL_ROLES) else set()
    plain, suspects = _text_only(tokenizer), []
    for turn, message in enumerate(messages):
        if message["role"] in untrusted:
            content, rest = message.get("content") or "", repr({k: v for k, v in message.items() if k != "content"})
            if not isinstance(content, str):
                raise InputError(f"The content of message {turn} must be text. Serialise it first, as json.dumps does.")
            if smuggled := [text for text in plain.controls.values() if text in rest]:
                raise InputError(f"Message {turn} has the control token {smuggled[0]!r} outside its 'content'")
            suspects += [turn] * bool(content)
    pieces, controls = _pieces(tokenizer, messages, suspects, options), []
    if any(re.search("[\ud800-\udfff]", piece) for piece in pieces):  # JSON allows it, and tokenizers do not
        raise InputError("A message holds half of a surrogate pair, as text that was cut inside an emoji does")
    trusted = tokenizer(pieces[::2], add_special_tokens=False, return_offsets_mapping=True, verbose=False)
    for place, (ids, spans) in enumerate(zip(trusted["input_ids"], trusted["offset_mapping"], strict=True)):
        text = pieces[2 * place]
        found = [(i, a, b) for i, (a, b) in zip(ids, spans, strict=True) if plain.is_control(i, text[a:b])]
        controls += [token for token, _, _ in found]
        gaps = zip([0, *(end for *_, end in found)], [*(start for _, start, _ in found), None], strict=True)
        pieces[2 * place] = plain.marker.join(text[start:end] for start, end in gaps)
    segments = "".join(pieces).split(plain.marker)
    for place, token in enumerate(controls):  # some control tokens swallow the white space beside them
        before, after = plain.strips[token]
        segments[place] = segments[place].rstrip() if before else segments[place]
        segments[place + 1] = segments[place + 1].lstrip() if after else segments[place + 1]
    return plain.encode(plain.marker.join(segments), controls)


def text_ids(tokenizer: Any, text: str, opening: bool = True) -> list[int]:
    """The token ids of `text` as plain text, whatever it spells. Some tokenizers put a space before an `opening`."""
    plain = _text_only(tokenizer)
    return plain.encode(text, []) if opening else plain.encode(plain.marker + text, [0])[1:]


def prompt_ids(model: Any, tokenizer: Any, question: str, start: str = "", think: bool = False) -> list[int]:
    """`question` as a user's turn, followed by the `start` of the reply. A model like T5 takes it bare.

    A model that would think first is told not to, unless `think` is set, since its next token would be no answer.
    """
    if model.config.is_encoder_decoder:
        return [*text_ids(tokenizer, f"{question}\n{start}".strip()), tokenizer.eos_token_id]
    ids = safe_encode(tokenizer, [{"role": "user", "content": question}], {"user"}, enable_thinking=think)
    return ids + text_ids(tokenizer, start) if start else ids
