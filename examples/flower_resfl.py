"""RESFL's server rule in a Flower project. Name `client_app` and `server_app` as its two components."""

from collections.abc import Iterable
from typing import Any

import torch
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg
from sklearn.metrics import balanced_accuracy_score

from iclr26lib.data.people import generated_people
from iclr26lib.papers.resfl import Client, aggregation_weights, deal, evidence, ufm

client_app, server_app = ClientApp(), ServerApp()


def make_model() -> torch.nn.Module:
    return torch.nn.Sequential(torch.nn.Linear(12, 32), torch.nn.Tanh(), torch.nn.Linear(32, 2))


def own_data(context: Context) -> Client:
    """Replace this with each party's own examples."""
    return deal(generated_people(4000), clients=4)[int(context.node_config["partition-id"])]


@client_app.train()
def train(message: Message, context: Context) -> Message:
    data, model = own_data(context), make_model()
    model.load_state_dict(message.content["arrays"].to_torch_state_dict())
    optimiser = torch.optim.Adam(model.parameters(), 1e-2)
    for rows in torch.randperm(len(data.train)).split(32):
        optimiser.zero_grad()
        alpha = evidence(model(data.train.x[rows]))
        torch.nn.functional.cross_entropy(alpha.log(), data.train.y[rows]).backward()  # -log(α_y / α₀)
        optimiser.step()

    alpha = evidence(model(data.validation.x))
    accuracy = balanced_accuracy_score(data.validation.y, alpha.argmax(1))  # 0.5 for any constant answer
    report = MetricRecord({"ufm": ufm(alpha, data.validation.group), "accuracy": accuracy})
    return Message(RecordDict({"arrays": ArrayRecord(model.state_dict()), "metrics": report}), reply_to=message)


class UncertaintyWeighted(FedAvg):
    """FedAvg weighs each reply by the metric that `weighted_by_key` names. We write that metric in."""

    def __init__(self, **options: Any) -> None:
        super().__init__(weighted_by_key="omega", fraction_evaluate=0.0, **options)

    def aggregate_train(self, server_round: int, replies: Iterable[Message]) -> Any:
        replies = list(replies)
        reports = [reply.content["metrics"] for reply in replies if not reply.has_error()]
        if reports:
            weights = aggregation_weights([r["ufm"] for r in reports], [r["accuracy"] for r in reports], gate=0.6)
            for report, weight in zip(reports, weights, strict=True):
                report["omega"] = float(weight)
        return super().aggregate_train(server_round, replies)


@server_app.main()
def main(grid: Grid, context: Context) -> None:
    result = UncertaintyWeighted().start(grid, ArrayRecord(make_model().state_dict()), num_rounds=5)
    torch.save(result.arrays.to_torch_state_dict(), "resfl.pt")
