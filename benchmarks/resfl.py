"""Federated rounds, against a loop over the clients, Flower, and for DP-SGD Opacus."""

import warnings
from collections.abc import Callable, Iterator
from copy import deepcopy
from typing import Any

import torch
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp.strategy import FedAvg
from opacus import PrivacyEngine
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.nn.utils import parameters_to_vector, vector_to_parameters
from torch.utils.data import DataLoader, TensorDataset

import iclr26lib.papers.resfl as resfl
from benchmarks.one_process import OneProcess
from benchmarks.timing import Row, compare
from iclr26lib.conventions import generator
from iclr26lib.data.people import generated_people
from iclr26lib.data.scenes import load_scenes
from iclr26lib.papers.resfl.adversary import HIDDEN, new_adversary
from iclr26lib.papers.resfl.privacy import calibrate

LR = 1e-3


def flat(model: nn.Module) -> Tensor:
    return parameters_to_vector(model.parameters()).detach()


class Party:
    """One client as it is usually written, with its own model, optimiser and adversary, and its data on the device."""

    def __init__(self, model: Any, client: resfl.Client, strategy: Any, batch_size: int, rng: torch.Generator) -> None:
        self.model, self.client, self.strategy, self.batch_size, self.rng = (
            deepcopy(model),
            client,
            strategy,
            batch_size,
            rng,
        )
        self.adversary = nn.Sequential(nn.Linear(model.width, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, 2))
        vector_to_parameters(new_adversary(model.width, 2, 1).to(client.train.x), self.adversary.parameters())
        self.optimiser = torch.optim.Adam(self.model.parameters(), LR, fused=True)
        self.opponent = torch.optim.Adam(self.adversary.parameters(), 1e-2, fused=True)

    def epoch(self, state: dict[str, Tensor]) -> dict[str, Tensor]:
        self.model.load_state_dict(state)
        data = self.client.train
        for rows in torch.randperm(len(data), generator=self.rng).split(self.batch_size):
            group = data.group[rows].view(len(rows), -1)
            seen = self.model.observe(self.model(data.x[rows]), data.y[rows], group, torch.ones_like(group))
            loss = seen.task.mean()
            if isinstance(self.strategy, resfl.RESFL):
                h, s = seen.features[:, 0], group[:, 0]
                h = nn.functional.batch_norm(h, None, None, training=True, eps=1e-4)
                for _ in range(self.strategy.adversary_steps):
                    self.opponent.zero_grad()
                    cross_entropy(self.adversary(h.detach()), s).backward()
                    self.opponent.step()
                loss = loss + self.strategy.lambda_fair * seen.uncertainty.mean()
                loss = loss - self.strategy.lambda_priv * cross_entropy(self.adversary(h), s)
            self.optimiser.zero_grad()
            loss.backward()
            self.optimiser.step()
        return dict(self.model.state_dict())

    def weight(self) -> float:
        """Not normalised."""
        if not isinstance(self.strategy, resfl.RESFL):
            return len(self.client.train)
        with torch.no_grad():
            score = resfl.ufm(self.model(self.client.validation.x)[1], self.client.validation.group)
        return float(torch.tensor(-self.strategy.beta * score).exp())


def averaged(states: list[dict[str, Tensor]], weights: list[float]) -> dict[str, Tensor]:
    return {k: sum(w / sum(weights) * state[k] for w, state in zip(weights, states, strict=True)) for k in states[0]}  # type: ignore[misc]


def looped(parties: list[Party], state: dict[str, Tensor], rounds: int) -> dict[str, Tensor]:
    for _ in range(rounds):
        state = averaged([party.epoch(state) for party in parties], [party.weight() for party in parties])
    return state


def flowered(parties: list[Party], state: dict[str, Tensor], rounds: int) -> dict[str, Tensor]:
    app = ClientApp()

    @app.train()
    def train(message: Message, context: Context) -> Message:
        party = parties[context.node_config["partition-id"]]
        arrays = ArrayRecord(party.epoch(message.content["arrays"].to_torch_state_dict()))
        return Message(RecordDict({"arrays": arrays, "metrics": MetricRecord({"w": party.weight()})}), reply_to=message)

    grid, strategy = OneProcess(app, len(parties)), FedAvg(fraction_evaluate=0.0, weighted_by_key="w")
    return dict(strategy.start(grid, ArrayRecord(state), rounds).arrays.to_torch_state_dict())


def federations(
    size: str, model: Any, clients: list[resfl.Client], strategies: list[Any], batch_size: int, rounds: int
) -> Iterator[Row]:
    def peer(server: Callable[..., dict[str, Tensor]]) -> Tensor:
        ends = []
        for strategy in strategies:
            rng = generator(0)
            state = server([Party(model, c, strategy, batch_size, rng) for c in clients], model.state_dict(), rounds)
            ends.append(torch.cat([value.flatten().cpu() for value in state.values()]))
        return torch.stack(ends)

    def ours() -> Tensor:
        runs = resfl.federate_many(model, clients, strategies, rounds=rounds, batch_size=batch_size, lr=LR)
        return torch.stack([flat(run.model) for run in runs])

    peers = {
        "baseline: a loop over the clients": lambda: peer(looped),
        "Flower, in one process": lambda: peer(flowered),
    }
    yield from compare("Federated rounds", size, ours, peers, tolerance=0.01)


def private(model: Any, clients: list[resfl.Client], test: resfl.Examples, rounds: int = 3) -> Iterator[Row]:
    count, batch_size, lr = len(clients[0].train), 200, 0.02
    noise, _ = calibrate(4.0, 1e-5, batch_size / count, rounds * count // batch_size)
    warnings.filterwarnings("ignore", "Secure RNG|Full backward hook")

    def with_opacus(mode: str) -> Any:
        parties, state = [], model.state_dict()
        for client in clients:
            own = deepcopy(model).train()
            wrapped, optimiser, *rest = PrivacyEngine(accountant="rdp").make_private(
                module=own,
                optimizer=torch.optim.Adam(own.parameters(), lr, fused=True),
                criterion=nn.CrossEntropyLoss(),
                data_loader=DataLoader(TensorDataset(client.train.x, client.train.y), batch_size),
                noise_multiplier=noise,
                max_grad_norm=1.0,
                grad_sample_mode=mode,
            )
            parties.append(
                (own, wrapped, optimiser, rest[0] if mode == "ghost" else nn.CrossEntropyLoss(), client.train)
            )
        for _ in range(rounds):
            for own, wrapped, optimiser, criterion, data in parties:
                own.load_state_dict(state)
                for _ in range(count // batch_size):
                    rows = torch.rand(count) < batch_size / count  # on the device, which is faster than its loader
                    optimiser.zero_grad()
                    criterion(wrapped(data.x[rows])[1].log(), data.y[rows]).backward()
                    optimiser.step()
            state = averaged([party[0].state_dict() for party in parties], [1.0] * len(parties))
        (trained := deepcopy(model)).load_state_dict(state)
        return trained

    yield from compare(
        "DP-SGD rounds",
        f"{len(clients)} clients of {count:,} rows, an MLP",
        lambda: resfl.federate(model, clients, resfl.DPSGD(4.0), rounds=rounds, batch_size=batch_size, lr=lr).model,
        {"Opacus": lambda: with_opacus("hooks"), "Opacus, ghost clipping": lambda: with_opacus("ghost")},
        tolerance=0.03,
        error=lambda a, b: abs(resfl.audit(a, test, probe=False).utility - resfl.audit(b, test, probe=False).utility),
    )


def rows(device: torch.device) -> Iterator[Row]:
    people, mlp = generated_people(40_000).to(device), resfl.small_classifier(12).to(device)
    few, many = resfl.deal(people[:4000], 4), resfl.deal(people[:20_000], 20)
    yield from federations("RESFL, 4 clients, an MLP", mlp, few, [resfl.RESFL(gate=0)], 100, 3)
    sweep = [resfl.RESFL(0.1 * (i + 1), gate=0) for i in range(3)]
    yield from federations("RESFL at 3 settings, 20 clients, an MLP", mlp, many, sweep, 100, 2)
    scenes, detector = resfl.deal(load_scenes("builtin", 1000).to(device), 4), resfl.small_detector().to(device)
    yield from federations("FedAvg, 4 clients, the detector", detector, scenes, [resfl.FedAvg()], 25, 2)
    yield from private(mlp, resfl.deal(people[:10_000], 4), people[20_000:])
