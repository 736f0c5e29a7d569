"""The server's side: broadcast, let the clients train, and average what comes back."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from iclr26lib.conventions import check_counts, pick_device, progress_bar, seeded
from iclr26lib.errors import InputError
from iclr26lib.fairness import UNKNOWN
from iclr26lib.papers.resfl.clients import Client
from iclr26lib.papers.resfl.copies import MakeOptimiser, stacks_well
from iclr26lib.papers.resfl.local import Clients, Reports, adversary_of
from iclr26lib.papers.resfl.strategies import DPSGD, RESFL, FairFed, Strategy, aggregation_weights, fairfed_update
from iclr26lib.papers.resfl.tasks import Task

STACK_WEIGHTS = 2**24  # clients × runs × a model's weights, trained at once


@dataclass(frozen=True, eq=False)
class Federation:
    """A trained model, and what the server saw on the way. Only RESFL's clients report, so the rest have NaN."""

    model: Task
    weights: Tensor  # (rounds, clients) ω
    ufm: Tensor  # (rounds, clients) of each client's model, after its epoch
    utility: Tensor  # (rounds, clients) what the gate reads: balanced accuracy, or mAP
    rates: Tensor  # (rounds, clients, groups) true-positive rates, which a real client would keep to itself
    epsilon: float | None  # for DP-SGD, the accountant's figure for the client that spent most


def _run(local: Clients, rounds: int, eta: float, flipped: Collection[int], progress: bool) -> list[Federation]:
    strategies, theta, buffers = local.strategies, local.theta.values, local.copies.buffers
    sizes = torch.tensor([float(len(client.train)) for client in local.clients])
    omega = (sizes / sizes.sum())[:, None].repeat(1, len(strategies))  # (clients, runs); FairFed's carry over
    signs = torch.tensor([-1.0 if i in flipped else 1.0 for i in range(len(sizes))])[:, None]
    private = strategies[0] if isinstance(strategies[0], DPSGD) else None
    silent = Reports(*(torch.full(local.shape + more, torch.nan) for more in [(), (), *[(local.groups,)] * 2]))
    fairfed, resfl = (any(isinstance(s, kind) for s in strategies) for kind in (FairFed, RESFL))
    history = []
    for _ in progress_bar(range(rounds), "Rounds", progress):
        before = local.report([c.train for c in local.clients]) if fairfed else silent
        sent = [state[0].clone() for state in (theta, *buffers.values())]
        if private:
            local.train_privately(private, rounds)
        else:
            local.train()
        after = local.report([c.validation for c in local.clients]) if resfl else silent
        for r, s in enumerate(strategies):
            if isinstance(s, RESFL):
                gate = local.model.gate if s.gate is None else s.gate
                omega[:, r] = torch.tensor(
                    aggregation_weights(after.ufm[:, r], after.utility[:, r], beta=s.beta, gate=gate)
                )
            elif isinstance(s, FairFed):
                hits = (before.rates * before.positives).nan_to_num()[:, r]
                lag = before.utility[:, r] - before.utility[:, r] @ sizes / sizes.sum()
                omega[:, r] = fairfed_update(omega[:, r], hits, before.positives[:, r], lag, s.beta)
        weights = omega / omega.sum(0)
        for state, old in zip((theta, *buffers.values()), sent, strict=True):
            share = (eta * signs * weights if state is theta else weights).to(state)
            update = (state - old).masked_fill_(state == old, 0)  # a constant buffer may be infinite
            state.copy_(old + torch.einsum("kr,kr...->r...", share, update))  # θ ← θ + η Σ ω_i (θ_i - θ)
        history.append((weights, *after[:3]))

    if not theta.isfinite().all():
        raise InputError("Training diverged. Standardise the inputs, or lower lr.")
    epsilon = max(spent for *_, spent in local.noise(private, rounds)) if private else None
    runs = []
    for r, strategy in enumerate(strategies):
        model = deepcopy(local.model)
        model.load_state_dict(local.copies.named(theta[0, r]) | {n: b[0, r] for n, b in buffers.items()}, strict=False)
        omegas, *reported = (torch.stack(column)[:, :, r] for column in zip(*history, strict=True))
        ufm, utility, rates = (one if isinstance(strategy, RESFL) else one * torch.nan for one in reported)
        runs.append(Federation(model.eval(), omegas, ufm, utility, rates, epsilon))
    return runs


def _trainee(model: Task, device: torch.device) -> Task:
    """A copy in training mode, but for any frozen part, which keeps its own."""
    if not isinstance(model, Task):
        raise InputError("The model needs an evidential head: wrap its backbone in Evidential or Detector")
    copy = deepcopy(model).to(device).train()
    for ours, theirs in zip(copy.modules(), model.modules(), strict=True):
        if {weight.requires_grad for weight in ours.parameters()} == {False}:
            ours.train(theirs.training)
    return copy


def _check(model: Task, clients: Sequence[Client], strategies: Sequence[Strategy], flipped: Collection[int]) -> None:
    if not all(isinstance(client, Client) for client in clients) or not all(
        isinstance(s, Strategy) for s in strategies
    ):
        raise InputError("Each client must be a Client, and each strategy a RESFL(), FedAvg(), FairFed() or DPSGD()")
    parts = [part for client in clients for part in (client.train, client.validation)]
    if len(shapes := {(tuple(part.x.shape[1:]), tuple(part.y.shape[1:])) for part in parts}) > 1:
        raise InputError(f"The clients' x and y differ in shape: {sorted(shapes)}")
    model.coding = model.coding or next((part.coding for part in parts if part.coding), "")
    for part in parts:
        model.check(part)
    names = max((part.groups for part in parts), key=len)
    if any(part.groups != names[: len(part.groups)] for part in parts):
        raise InputError(f"The clients number their groups differently: {sorted({part.groups for part in parts})}")
    if len({int(g) for part in parts for g in part.group.unique()} - {UNKNOWN}) < 2:
        raise InputError("The clients hold one group only, and fairness compares two")
    mixed = any(len(set(client.train.group.unique().tolist()) - {UNKNOWN}) > 1 for client in clients)
    if not mixed and any(isinstance(strategy, RESFL) for strategy in strategies):
        raise InputError("RESFL compares groups inside each client, and every client holds one group only")
    if any(i not in range(len(clients)) for i in flipped):
        raise InputError(f"flipped holds the numbers of clients, from 0 to {len(clients) - 1}; got {list(flipped)}")
    tracking = [m for m in model.modules() if m.training and getattr(m, "track_running_stats", False)]
    if any(norm.momentum is None for norm in tracking):
        raise InputError("BatchNorm needs a momentum here, since the clients share no count of their batches")
    batchwise = any(isinstance(m, nn.modules.batchnorm._BatchNorm) and m.running_mean is None for m in model.modules())
    if (tracking or batchwise) and any(isinstance(strategy, DPSGD) for strategy in strategies):
        raise InputError("DP-SGD cannot be private with BatchNorm, which mixes examples. Use GroupNorm.")


def federate_many(
    model: Task,
    clients: Sequence[Client],
    strategies: Sequence[Strategy],
    *,
    rounds: int = 15,
    batch_size: int = 128,
    lr: float = 3e-3,
    eta: float = 1.0,
    optimiser: MakeOptimiser = torch.optim.Adam,
    flipped: Collection[int] = (),
    seed: int = 0,
    device: str | torch.device = "auto",
    progress: bool = False,
) -> list[Federation]:
    """Simulate a federation for each strategy, all on the same batches, and each from a copy of `model`.

    Args:
        model: An `Evidential` or a `Detector`.
        clients: From `deal`, or `Client.of` for each party's own examples. Their sizes may differ.
        strategies: Any mix of `RESFL`, `FedAvg`, `FairFed` and `DPSGD`.
        rounds: In each, every client trains for one epoch.
        batch_size: Of a client's steps.
        lr: Of a client's optimiser, whose state it keeps between rounds.
        eta: The server's step.
        optimiser: `torch.optim.Adam`, `AdamW` or `SGD`.
        flipped: The clients who are malicious: each reports honest scores, and sends the opposite of its update.
        seed: Fixes the batches. DP-SGD's batches and noise are secret, and have their own `noise_seed`.
        device: Where to train.
        progress: Show a bar.
    """
    check_counts(rounds=rounds, batch_size=batch_size, clients=len(clients), strategies=len(strategies))
    if not (lr > 0 and eta > 0):
        raise InputError(f"lr and eta must be above 0, got {lr} and {eta}")
    model = _trainee(model, target := pick_device(device))
    _check(model, clients, strategies, flipped)
    clients = [Client(c.train.to(target), c.validation.to(target)) for c in clients]
    numbers = len(clients) * sum(weight.numel() for weight in model.parameters())
    most, alike = max(1, STACK_WEIGHTS // numbers) if stacks_well(model) else 1, defaultdict(list)
    for i, strategy in enumerate(strategies):
        alike[i if isinstance(strategy, DPSGD) else adversary_of(strategy)].append(i)
    done: dict[int, Federation] = {}
    for stack in (runs[start : start + most] for runs in alike.values() for start in range(0, len(runs), most)):
        local = Clients(model, clients, [strategies[i] for i in stack], batch_size, optimiser, lr, seed)
        with seeded(seed), torch.enable_grad():
            done |= zip(stack, _run(local, rounds, eta, flipped, progress), strict=True)
    return [done[i] for i in range(len(strategies))]


def federate(model: Task, clients: Sequence[Client], strategy: Strategy = RESFL(), **options: Any) -> Federation:  # noqa: B008
    """One run of `federate_many`, whose options it takes."""
    return federate_many(model, clients, [strategy], **options)[0]
