"""Learning, compression and integration, and the schedule that orders them."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from iclr26lib.conventions import check_counts, generator
from iclr26lib.errors import InputError
from iclr26lib.models.training import Phase, train
from iclr26lib.papers.pclr.pool import RankPool
from iclr26lib.papers.pclr.tasks import Task


def key_loss(pool: RankPool, queries: Tensor, key: Tensor) -> Tensor:
    """The mean of (1 - cos(q_t, k_t)) + (1 - cos(q_v, k_v)). The second term is 0 where there is no picture."""
    q = pool.unit(queries)
    return (q.square().sum(1) - q @ pool.unit(key)).mean()


def learn(pool: RankPool, task: Task, phase: Phase) -> Tensor:
    """Give a task the free slots, up to `rank` of them, and train only those. Returns each step's loss."""
    if not pool.free:
        raise InputError("The pool is full. Call consolidate with the task that it learned last.")
    if len(pool.keys) and (pool.text_width, pool.keys.shape[1]) != (task.text_width, task.queries.shape[1]):
        raise InputError(f"This task's queries are not as wide as the pool's keys, which have {pool.keys.shape[1]}")
    grown, count = pool.copy(), min(pool.free, pool.rank)  # the pool itself changes only once training has succeeded
    grown.text_width, grown.newest = task.text_width, count
    key = grown.unit(grown.unit(task.queries.to(pool.keys)).mean(0, keepdim=True))  # it minimises `key_loss`
    if len(pool.fakes) * pool.rank > len(pool.experts):  # once the pool has been compressed, start from its likeliest
        like = pool.scores(key, pool.keys, pool.kappa)[0].argsort(descending=True, stable=True)
        new = nn.Parameter(pool.experts[like[:count]])
    else:
        new = nn.Parameter(pool.blank(count, generator(phase.seed)))
    grown.keys = torch.cat([pool.keys.view(len(pool.keys), key.shape[1]), key.expand(count, -1)])
    grown.fakes = torch.cat([pool.fakes.view(len(pool.fakes), key.shape[1]), key])
    grown.experts = torch.cat([pool.experts, new.detach()])
    gates = grown.gates(task.queries, newest=True)  # the new experts, and if they are few, the best of the old

    def loss(rows: Tensor) -> Tensor:
        used = gates[rows].any(0)
        with grown.acting(gates[rows][:, used], torch.cat([pool.experts[used[:-count]], new])):
            return task.loss(rows)

    losses = train(pool.model, [new], loss, len(gates), phase)
    grown.experts[-count:] = new.detach()
    pool.become(grown)
    return losses


def survivors(pool: RankPool, stride: int) -> Tensor:
    """Which experts stay: all but every `stride`-th, counted apart among the old ones and the newest task's."""
    check_counts(stride=stride)
    place = torch.cat([torch.arange(len(pool.experts) - pool.newest), torch.arange(pool.newest)])
    keep = (place + 1) % stride != 0
    if keep.all() or keep.sum() < pool.rank:
        raise InputError(
            f"A stride of {stride} keeps {keep.sum()} of {len(keep)} experts. It must free one, and keep {pool.rank}."
        )
    return keep


def compress(pool: RankPool, stride: int) -> RankPool:
    """A smaller copy. Each surviving key is turned towards every task that now has to rely on it."""
    small, keep = pool.copy(), survivors(pool, stride)
    small.experts, small.keys, small.newest = pool.experts[keep], pool.keys[keep], 0
    relies = small.gates(small.fakes).to(small.keys)  # (tasks, n)
    small.keys = small.unit(small.keys + relies.T @ small.fakes)  # k_i ← normalise(k_i + Σ_j f_j)
    return small


def top_k_divergence(student: Tensor, teacher: Tensor, k: int = 100) -> Tensor:
    """KL(teacher ‖ student) at temperature 2, among the teacher's k likeliest tokens; a mean over positions."""
    if k < teacher.shape[1]:
        teacher, tokens = teacher.topk(k)
        student = student.gather(1, tokens)
    return F.kl_div((student / 2).log_softmax(1), (teacher / 2).log_softmax(1), reduction="batchmean", log_target=True)


@dataclass(frozen=True, eq=False)
class Integration:
    """For each step: the loss, the task whose fake query was drawn, and every task's weight w afterwards."""

    losses: Tensor
    drawn: Tensor
    weights: Tensor


def integrate(
    student: RankPool,
    teacher: RankPool,
    task: Task,
    phase: Phase,
    *,
    top_k: int = 100,
    fake_queries: bool = True,
    reweight: bool = True,
    after_step: Callable[[int], None] = lambda step: None,
) -> Integration:
    """Train the compressed pool, in place, to act as the `teacher` did. It sees only `task`, the one just learned.

    Each batch is routed as if it came from some earlier task. Without `fake_queries` it is routed as itself, and
    without `reweight` every task is drawn equally often.
    """
    stream, tasks = generator(phase.seed), len(teacher.fakes)
    common = student.common if len(student.common) else student.blank(student.shared, stream)
    experts, shared = nn.Parameter(student.experts.clone()), nn.Parameter(common.clone())
    student.experts, student.common = experts.detach(), shared.detach()  # the same memory, so that it can be watched
    before = torch.cat(
        [teacher.gates(teacher.fakes[:-1], newest=False), teacher.gates(teacher.fakes[-1:], newest=True)]
    )
    after, w, history = student.gates(student.fakes), torch.ones(tasks), []

    def loss(rows: Tensor) -> Tensor:
        j = int(w.multinomial(1, generator=stream)) if fake_queries else tasks - 1
        with (
            torch.no_grad(),
            teacher.acting(before[j, None] if fake_queries else teacher.gates(task.queries[rows], True)),
        ):
            target = task.logits(rows)
        with student.acting(after[j, None] if fake_queries else student.gates(task.queries[rows]), experts, shared):
            value = top_k_divergence(task.logits(rows), target, top_k)
        if reweight:  # the task that is furthest from its old self is rehearsed most
            w[j] = (value.detach().clamp(min=0) + 1e-4).sqrt()
        history.append((j, w.clone()))
        return value

    losses = train(student.model, [experts, shared], loss, len(task.queries), phase, after_step)
    return Integration(losses, torch.tensor([j for j, _ in history]), torch.stack([w for _, w in history]))


def consolidate(pool: RankPool, task: Task, phase: Phase, stride: int | None = None) -> None:
    """If the pool is full, compress and integrate it, with the task it learned last. By default it frees `rank`."""
    if not pool.free:
        small = compress(pool, stride or pool.capacity // pool.rank)
        integrate(small, pool, task, phase)
        pool.become(small)


def strides(tasks: int, room: int = 4, progressive: bool = True) -> list[int | None]:
    """The stride after each task, in a pool with `room` for so many. The later half, up to four, are doubled.

    >>> strides(8)
    [None, None, None, 4, 4, 8, 8, None]
    """
    check_counts(tasks=tasks, room=room)
    count = max(0, tasks - room)
    schedule = [2 * room if progressive and i >= count - min(4, count // 2) else room for i in range(count)]
    return [*[None] * (tasks - count - 1), *schedule, None]


def keep_training(pool: RankPool, task: Task, phase: Phase) -> Tensor:
    """The baseline, one LoRA trained on each task in turn: a pool with `capacity == rank`, all of it always on."""
    if pool.capacity != pool.rank:
        raise InputError("A single LoRA is a pool whose capacity equals its rank")
    if pool.free:
        return learn(pool, task, phase)
    experts, gates = nn.Parameter(pool.experts.clone()), pool.gates(task.queries[:1])

    def loss(rows: Tensor) -> Tensor:
        with pool.acting(gates, experts):
            return task.loss(rows)

    losses = train(pool.model, [experts], loss, len(task.queries), phase)
    pool.experts = experts.detach()
    return losses
