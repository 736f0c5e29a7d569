"""The nearest points of the same window, in memory that is linear in their number."""

import torch
from torch import Tensor

BLOCK = 2**21  # distances held at once
TIE = 1e-11  # far above float64's rounding, and far below any distance that matters


def nearest(queries: Tensor, query_window: Tensor, points: Tensor, window: Tensor, k: int) -> Tensor:
    """The indices of each query's `k` nearest points, (queries, k), in no order. -1 fills up for a short window.

    Both are float64 coordinates, sorted by window. Readings on the hour tie all the time, and the later point then
    wins. Each window is searched alone, so its batch mates cannot tip a tie either.
    """
    found = torch.full((len(queries), k), -1, device=queries.device)
    windows, counts = query_window.unique_consecutive(return_counts=True)
    starts, stops = (torch.searchsorted(window, windows, right=right) for right in (False, True))
    # ‖q - p‖² = ‖q‖² - 2 q·p + ‖p‖², and the first term changes no query's order.
    rank = torch.arange(len(points), device=points.device) - torch.searchsorted(window, window)
    norms = points.square().sum(1) - TIE * rank.double()
    sizes = counts.tolist()
    for own, out, start, stop in zip(
        queries.split(sizes), found.split(sizes), starts.tolist(), stops.tolist(), strict=True
    ):
        if stop - start <= k:
            out[:, : stop - start] = torch.arange(start, stop, device=out.device)
            continue
        rows = max(1, BLOCK // (stop - start))
        for row in range(0, len(own), rows):
            distances = torch.addmm(norms[start:stop], own[row : row + rows], points[start:stop].T, alpha=-2)
            torch.add(distances.topk(k, largest=False, sorted=False).indices, start, out=out[row : row + rows])
    return found
