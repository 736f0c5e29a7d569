"""Flower's own strategies and messages, with the clients called directly: no Ray, no server and no sockets."""

import logging
from collections.abc import Iterable

from flwr.app import Context, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.supercore.task_identity import TaskIdentity


class OneProcess:
    """The two methods of a `Grid` that a strategy calls."""

    def __init__(self, app: ClientApp, clients: int) -> None:
        logging.getLogger("flwr").setLevel(logging.ERROR)
        TaskIdentity.run_id = TaskIdentity.node_id = TaskIdentity.task_id = 1  # which Flower's runtime would set
        self.app = app
        self.contexts = {2 + i: Context(1, 2 + i, {"partition-id": i}, RecordDict(), {}) for i in range(clients)}

    def get_node_ids(self) -> list[int]:
        return list(self.contexts)

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float | None = None) -> list[Message]:
        in_order = sorted(messages, key=lambda message: message.metadata.dst_node_id)
        return [self.app(message, self.contexts[message.metadata.dst_node_id]) for message in in_order]
