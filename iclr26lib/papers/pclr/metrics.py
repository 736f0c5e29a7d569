"""The three numbers that sum up a stream of tasks."""

from iclr26lib.conventions import Array, as_tensor
from iclr26lib.errors import InputError


def summarise(accuracy: Array) -> dict[str, float]:
    """From a[t, i], the accuracy on task i after task t. Entries above the diagonal are not used.

    >>> summarise([[1.0, 0.0], [0.5, 0.75]])
    {'Avg': 0.625, 'New': 0.875, 'Forgetting': 0.5}
    """
    a = as_tensor(accuracy, "accuracy")
    if a.ndim != 2 or a.shape[0] != a.shape[1] or len(a) < 2:
        raise InputError(f"accuracy must be a square matrix, for two tasks or more; got {tuple(a.shape)}")
    final, fresh = a[-1], a.diagonal()
    return {"Avg": final.mean().item(), "New": fresh.mean().item(), "Forgetting": (fresh - final)[:-1].mean().item()}
