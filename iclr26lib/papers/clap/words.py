"""Sentences as vectors. A frozen language model says what each word means, and a small network puts them together."""

import re
from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from iclr26lib.errors import InputError

Embed = Callable[[list[str]], Tensor]  # from texts to (texts, width)
LONGEST = 200  # words


def words_of(sentence: str) -> list[str]:
    if not isinstance(sentence, str) or not 0 < len(words := re.findall(r"\w+", sentence.lower())) <= LONGEST:
        raise InputError(f"A sentence must have from 1 to {LONGEST} words; got {str(sentence)[:60]!r}")
    return words


class Lexicon:
    """Each word's vector, whitened over the words of `texts`: to a language model, all colours are much alike."""

    def __init__(self, embed: Embed, texts: Iterable[str], width: int = 96) -> None:
        words = sorted({word for text in set(texts) for word in words_of(text)})
        if len(words) < 2:
            raise InputError("A lexicon needs two different words or more")
        vectors = embed(words).detach().float().cpu()
        self.embed, self.width, self.mean = embed, width, vectors.mean(0)
        _, spread, axes = torch.linalg.svd(vectors - self.mean, full_matrices=False)
        whiten = (axes.T / (spread + 0.1 * spread.mean()))[:, :width] * len(words) ** 0.5
        self.whiten = nn.functional.pad(whiten, (0, width - whiten.shape[1]))
        self._known = dict(zip(words, (vectors - self.mean) @ self.whiten, strict=True))
        self._sentences: dict[str, Tensor] = {}

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_known": {}, "_sentences": {}}  # they fill again when they are needed

    def __call__(self, sentences: Sequence[str]) -> tuple[Tensor, Tensor]:
        """(sentences, words, width), padded with zeros, and where the words are."""
        new = {text: words_of(text) for text in sentences if text not in self._sentences}
        if strange := sorted({word for words in new.values() for word in words} - self._known.keys()):
            self._known |= zip(
                strange, (self.embed(strange).detach().float().cpu() - self.mean) @ self.whiten, strict=True
            )
        self._sentences |= {text: torch.stack([self._known[word] for word in words]) for text, words in new.items()}
        vectors = [self._sentences[text] for text in sentences]
        padded = pad_sequence(vectors, batch_first=True)
        return padded, torch.arange(padded.shape[1]) < torch.tensor([len(one) for one in vectors])[:, None]


def scan(cell: nn.GRUCell, x: Tensor, real: Tensor | None = None) -> Tensor:
    """A GRU's state after each of (rows, length, width). Where `real` is false, it stands still."""
    states = [x.new_zeros(len(x), cell.hidden_size)]
    for t, one in enumerate(x.unbind(1)):
        h = cell(one, states[-1])
        states.append(h if real is None else h.where(real[:, t, None], states[-1]))
    return torch.stack(states[1:], 1)


class Reader(nn.Module):
    """The sum of a sentence's words. If it is `ordered`, a GRU's last state is added, which a whole task needs."""

    def __init__(self, lexicon: Lexicon, width: int, ordered: bool = False) -> None:
        super().__init__()
        self.lexicon, self.each = lexicon, nn.Linear(lexicon.width, width, bias=False)
        self.order = nn.GRUCell(width, width) if ordered else None

    def forward(self, sentences: Sequence[str]) -> Tensor:
        place = {text: i for i, text in enumerate(dict.fromkeys(sentences))}
        vectors, real = (one.to(self.each.weight.device) for one in self.lexicon(list(place)))
        x, lengths = self.each(vectors), real.sum(1)
        total = x.sum(1)
        if torch.is_grad_enabled():  # train with a word's worth of noise, so that a word that is new does little harm
            total = total + self.each(torch.randn(len(x), self.lexicon.width).to(x))
        total = total / lengths[:, None] ** 0.5
        if self.order:
            total = total + 2 * scan(self.order, x, real)[:, -1]
        return total[[place[text] for text in sentences]]


def mlp(inputs: int, width: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, width), nn.GELU(), nn.Linear(width, outputs))
