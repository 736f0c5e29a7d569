import pytest
import torch

from iclr26lib.data.people import generated_people
from iclr26lib.papers.resfl import aggregation_weights
from iclr26lib.runner.book import ROOT


@pytest.mark.peers
def test_the_example_trains_and_weighs_by_the_rule(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(ROOT / "examples")
    import flower_resfl as example

    from benchmarks.one_process import OneProcess

    class Recording(OneProcess):
        def send_and_receive(self, messages, timeout=None):
            replies = super().send_and_receive(messages)
            self.last = [reply.content for reply in replies] or self.last
            return replies

    torch.manual_seed(0)
    example.server_app(grid := Recording(example.client_app, 4), grid.contexts[2])
    (model := example.make_model()).load_state_dict(torch.load("resfl.pt"))
    scores, accuracies = ([reply["metrics"][name] for reply in grid.last] for name in ("ufm", "accuracy"))
    weights = aggregation_weights(scores, accuracies, gate=0.6)
    sent = torch.stack([reply["arrays"].to_torch_state_dict()["2.weight"] for reply in grid.last])
    torch.testing.assert_close(model[2].weight, torch.einsum("k,kij->ij", torch.tensor(weights).float(), sent))
    assert weights.max() - weights.min() > 0.01
    test = generated_people(2000, seed=1)
    assert (model(test.x).argmax(1) == test.y).float().mean() > 0.72  # the most common label gives 0.7
