"""What a pool needs to know of a task, for any model, and how a LLaVA's chats supply it."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from iclr26lib.conventions import as_tensor, evaluating
from iclr26lib.errors import InputError
from iclr26lib.models.encoded import ANSWER, PADDING, QUESTION, Encoded
from iclr26lib.models.llava import Llava, check_chats, graded, loss_of
from iclr26lib.papers.pclr.pool import RankPool


@dataclass(frozen=True, eq=False)
class Task:
    """One task's training set. Both functions run the model on some of its rows."""

    queries: Tensor  # (examples, text width + image width)
    text_width: int
    loss: Callable[[Tensor], Tensor]
    logits: Callable[[Tensor], Tensor]  # (positions, classes), at every position that integration should keep

    def __post_init__(self) -> None:
        shape = as_tensor(self.queries, "queries").shape
        if len(shape) != 2 or not shape[0] or not 0 < self.text_width <= shape[1]:
            raise InputError(f"queries must be (examples, width), with text_width at most that; got {tuple(shape)}")


def queries(model: Llava, chats: Encoded) -> Tensor:
    """The mean input embedding of each first question, beside the mean of its picture's features. No layer runs."""
    first = (chats.roles == QUESTION) & ((chats.roles == ANSWER).cumsum(1) == 0)
    words, counts = model.lm.get_input_embeddings().weight.detach(), first.sum(1)
    starts = (counts.cumsum(0) - counts).to(words.device)
    text = F.embedding_bag(chats.ids[first].to(words.device), words, starts).float().cpu()
    pictures, which = chats.picture.unique(return_inverse=True)
    image = torch.stack([chats.features[row].float().mean(0) * (row >= 0) for row in pictures.tolist()])[which]
    return torch.cat([F.normalize(text, dim=1), F.normalize(image, dim=1)], 1)


def chat_task(model: Llava, chats: Encoded) -> Task:
    """Answering these chats."""
    check_chats(model, chats)
    return Task(
        queries(model, chats),
        model.lm.config.hidden_size,
        loss=lambda rows: loss_of(model, chats[rows]),
        logits=lambda rows: model(batch := chats[rows], at=batch.roles != PADDING),
    )


def evaluate(pool: RankPool, chats: Encoded) -> Tensor:
    """Each chat's log-probability and whether it is answered rightly, (chats, 2). The pool is told no task."""
    found = []
    with evaluating(pool.model):
        for part in chats.parts():
            with pool.routed(queries(pool.model, part)):
                found.append(graded(pool.model, part))
    return torch.cat(found)
