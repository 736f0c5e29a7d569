"""Who holds which examples."""

from dataclasses import dataclass

import torch

from iclr26lib.conventions import check_counts, generator
from iclr26lib.data.people import Examples
from iclr26lib.errors import InputError


@dataclass(frozen=True, eq=False)
class Client:
    """One party's examples. It trains on the first part, and reports its UFM and utility from the second."""

    train: Examples
    validation: Examples

    @classmethod
    def of(cls, examples: Examples, validation: float = 0.2, seed: int = 0) -> "Client":
        """Hold out that share at random."""
        held = round(validation * len(examples))
        if not 0 < held < len(examples):
            raise InputError(f"A client with {len(examples)} examples cannot hold out the share {validation}")
        order = torch.randperm(len(examples), generator=generator(seed))
        return cls(examples[order[held:]], examples[order[:held]])


def deal(examples: Examples, clients: int = 4, skew: float = 0.7, seed: int = 0) -> list[Client]:
    """Share `examples` out evenly. The share `skew` of them are dealt in order of group, and the rest at random.

    At 0 the clients are alike. At 1 the first has as much of group 0 as there is room for, and the last of the last.
    """
    check_counts(clients=clients)
    if not 0 <= skew <= 1 or len(examples) < 5 * clients:
        raise InputError(f"skew is a share from 0 to 1, and each client needs five of the {len(examples)} examples")
    place, tie, coin = torch.rand(3, len(examples), generator=generator(seed))
    group = examples.group.cpu().view(len(examples), -1).amax(1)  # a scene goes by its last group
    place = ((group + tie).argsort().argsort() / len(examples)).where(coin < skew, place)
    return [Client.of(examples[rows], seed=seed + 1) for rows in place.argsort().tensor_split(clients)]
