import copy
import json

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import save_file
from torch import nn

import iclr26lib.papers.pclr as pclr
from iclr26lib import InputError
from iclr26lib.conventions import generator, seeded
from iclr26lib.data.chats import Chat
from iclr26lib.models.llava import graded, reply
from iclr26lib.models.small_llava import small_llava
from iclr26lib.models.tiny import tiny_model
from iclr26lib.models.training import Phase

QUICK = Phase(2, 1e-2, 8)


def mlp():
    with seeded(0):
        return nn.Sequential(nn.Linear(6, 16), nn.Tanh(), nn.Linear(16, 3))


def task(model, number):
    """A random linear rule, with queries around a direction of its own."""
    stream = generator(number)
    x, rule = torch.randn(64, 6, generator=stream), torch.randn(6, 3, generator=stream)
    q = torch.eye(12)[number] + torch.tensor([0.0] * 10 + [1, 1]) + 0.05 * torch.randn(64, 12, generator=stream)
    return pclr.Task(q, 10, lambda r: F.cross_entropy(model(x[r]), (x[r] @ rule).argmax(1)), lambda r: model(x[r]))


def filled(model, tasks=4, phase=QUICK):
    pool = pclr.RankPool(model, 8, 32, 4)
    for number in range(tasks):
        pclr.learn(pool, task(model, number), phase)
    return pool


def test_a_pool_of_one_task_is_pefts_lora():
    from peft import LoraConfig, inject_adapter_in_model

    model, x = mlp(), torch.randn(5, 6)
    pool, lora = pclr.RankPool(model, 4, 4, 0, alpha=12), copy.deepcopy(model)
    inject_adapter_in_model(LoraConfig(r=4, lora_alpha=12, init_lora_weights=False, target_modules=["0", "2"]), lora)
    weights = [w for i in (0, 2) for w in (lora[i].lora_A.default.weight, lora[i].lora_B.default.weight)]

    def as_rows(parts):
        return torch.cat([part.T if i % 2 else part for i, part in enumerate(parts)], 1)

    experts = as_rows(weights).detach().requires_grad_()
    with pool.acting(torch.ones(1, 4, dtype=torch.bool), experts):
        y = model(x)
    assert torch.allclose(y, lora(x), atol=1e-5)
    expected = as_rows(torch.autograd.grad(lora(x).square().sum(), weights))
    assert torch.allclose(torch.autograd.grad(y.square().sum(), experts)[0], expected, atol=1e-3)
    assert torch.equal(model(x), mlp()(x))  # and outside the block, the model is as it was


@given(st.integers(0, 99))
def test_gates_equal_merged_weights_example_by_example(seed):
    model, stream = nn.Sequential(nn.Linear(4, 3)), generator(seed)
    pool = pclr.RankPool(model, 2, 6, 1, alpha=4)
    pool.experts, pool.common = torch.randn(6, 7, generator=stream), torch.randn(1, 7, generator=stream)
    gates, x = torch.rand(5, 6, generator=stream).argsort(1) < 2, torch.randn(5, 2, 4, generator=stream)
    with pool.acting(gates):
        found = model(x)
    for g, one, y in zip(gates, x, found, strict=True):
        update = 2 * pool.experts[g, :4].T @ pool.experts[g, 4:] + 4 * pool.common[:, :4].T @ pool.common[:, 4:]
        assert torch.allclose(y, model(one) + one @ update, atol=1e-4)


def test_the_papers_schedule_and_what_learning_leaves_alone():
    model = mlp()
    pool, sizes = pclr.RankPool(model), []
    for number, stride in enumerate(pclr.strides(8)):
        before = pool.copy()
        pclr.learn(pool, one := task(model, number), QUICK)
        old = len(before.experts)
        sizes.append((old, pool.newest))
        assert torch.equal(pool.experts[:old], before.experts)
        assert torch.equal(pool.common, before.common)
        assert pool.keys[:old].tolist() == before.keys.tolist()
        assert (pool.gates(one.queries).sum(1) == 64).all()
        assert pool.gates(one.queries)[:, old:].all()
        if stride:
            pclr.consolidate(pool, one, QUICK, stride)
            assert torch.allclose(pool.keys[:, :10].norm(dim=1), torch.ones(1))
    assert sizes == [(0, 64), (64, 64), (128, 64), (192, 64), (192, 64), (192, 64), (224, 32), (224, 32)]
    assert pclr.strides(15) == [None] * 3 + [4] * 7 + [8] * 4 + [None]
    assert all(map(torch.equal, model.parameters(), mlp().parameters()))
    assert all(weight.grad is None for weight in model.parameters())


def test_gpt2_can_be_adapted(tokenizer):
    model, ids = tiny_model(tokenizer, "gpt2", blocks=1), torch.arange(6)[None]
    one = pclr.Task(torch.ones(1, 2), 2, lambda rows: model(ids, labels=ids).loss, lambda rows: model(ids).logits[0])
    losses = pclr.learn(pool := pclr.RankPool(model, 4, 4, 0), one, Phase(20, 1e-2, 1))
    assert len(pool.layers) == 4
    assert losses[-1] < losses[0] - 1


def test_compression_by_hand():
    pool = filled(mlp())
    assert (~pclr.survivors(pool, 4)).nonzero()[:, 0].tolist() == list(range(3, 32, 4))
    small, keys = pclr.compress(pool, 4), pool.keys[pclr.survivors(pool, 4)]
    moved = keys.clone()
    for f in pool.fakes:
        scores = (keys[:, :10] * f[:10]).sum(1) + 0.25 * (keys[:, 10:] * f[10:]).sum(1)
        moved[scores.argsort(descending=True, stable=True)[:8]] += f
    assert torch.allclose(small.keys, torch.cat([F.normalize(moved[:, :10]), F.normalize(moved[:, 10:])], 1), atol=1e-6)


def test_a_late_task_starts_from_its_likeliest_experts():
    model = mlp()
    pool = pclr.compress(filled(model), 4)
    own = pool.experts[pool.gates(task(model, 1).queries[:1])[0]]
    pclr.learn(pool, task(model, 1), Phase(1, 1e-9))
    assert torch.cdist(pool.experts[-8:], own).amin(1).max() < 1e-2


def test_the_key_minimises_the_key_loss():
    pool, q = filled(model := mlp(), 1), task(model, 0).queries
    key = pool.keys[0].clone().requires_grad_()
    assert torch.autograd.grad(pclr.key_loss(pool, q, key), key)[0].abs().max() < 1e-6
    assert pclr.key_loss(pool, q, key) < pclr.key_loss(pool, q, q[0])


def test_the_divergence():
    s, t = torch.randn(2, 5, 9)
    kinds = [torch.distributions.Categorical(logits=z / 2) for z in (t, s)]
    assert torch.isclose(pclr.top_k_divergence(s, t, 9), torch.distributions.kl_divergence(*kinds).mean())
    assert pclr.top_k_divergence(t.scatter(1, t.argmin(1, keepdim=True), 50.0), t, 8).abs() < 1e-6


def test_integration_starts_at_zero_and_repairs_without_old_data():
    model, rows = mlp(), torch.arange(64)
    pool = filled(model, phase=Phase(60, 3e-2))
    same = pool.copy()
    assert pclr.integrate(same, pool, task(model, 3), Phase(1, 1e-9)).losses.abs().max() < 1e-6

    def old_loss(one):
        with one.routed((old := task(model, 0)).queries):
            return old.loss(rows).item()

    small, before = pclr.compress(pool, 4), pool.copy()
    damage = old_loss(small) - old_loss(pool)
    done = pclr.integrate(small, pool, task(model, 3), Phase(200, 1e-2))
    assert old_loss(small) - old_loss(pool) < damage / 3
    assert torch.isclose(done.weights[-1, done.drawn[-1]], (done.losses[-1] + 1e-4).sqrt())
    assert torch.equal(pool.experts, before.experts)


def test_the_papers_forgetting():
    accuracy = torch.eye(8) * 65.16
    accuracy[-1, :-1] = (8 * 62.19 - 65.16) / 7
    assert pclr.summarise(accuracy) == pytest.approx({"Avg": 62.19, "New": 65.16, "Forgetting": 3.39}, abs=0.005)


@pytest.mark.parametrize("tasks", [0, 2, 4])
def test_a_saved_pool_resumes_identically(tmp_path, tasks):
    model = mlp()
    pclr.save(pool := filled(model, tasks), tmp_path / "pool.safetensors")
    again = pclr.load(tmp_path / "pool.safetensors", model)
    for one in (pool, again):
        pclr.consolidate(one, task(model, 3), QUICK)
        pclr.learn(one, task(model, 4), QUICK)
    assert all(map(torch.equal, pool.buffers(), again.buffers()))
    assert again.settings() == pool.settings()


def test_clear_errors_lose_nothing(tmp_path):
    model, path = mlp(), tmp_path / "pool.safetensors"
    pclr.save(pool := filled(model), path)
    with pytest.raises(InputError, match="other linear layers"):
        pclr.load(path, nn.Sequential(nn.Linear(6, 3)))
    save_file({}, path, {"iclr26.pclr": json.dumps({"format": 2})})
    with pytest.raises(InputError, match="format 2"):
        pclr.load(path, model)
    path.write_bytes(b"half")
    with pytest.raises(InputError, match="cannot be read"):
        pclr.load(path, model)
    with pytest.raises(InputError, match="not supported"):
        pclr.RankPool(nn.Conv1d(1, 1, 1))
    with pytest.raises(InputError, match="is full"):
        pclr.learn(pool, task(model, 5), QUICK)
    pool, good = filled(model, 1), task(model, 1)
    with pytest.raises(InputError, match="nan"):
        pclr.learn(pool, pclr.Task(good.queries, 10, lambda r: good.loss(r) * torch.nan, good.logits), QUICK)
    assert (len(pool.experts), len(pool.fakes)) == (8, 1)


def test_chats_of_two_tasks_share_a_batch(digit_world):
    (scenes, encode, _), model = digit_world, small_llava(2, 32)
    turns = [("next digit", "red"), ("warm colour of 3", "blue")]
    chats = encode([Chat(picture, [turn]) for turn in turns for picture in (scenes[0].picture, None)])
    q = pclr.queries(model, chats)
    words = model.lm.get_input_embeddings()(chats.ids[0, 10:12]).mean(0)
    assert torch.allclose(
        q[0], torch.cat([F.normalize(words, dim=0), F.normalize(chats.features[0].mean(0), dim=0)]), atol=1e-6
    )
    assert not q[1, 32:].any()
    pool = pclr.RankPool(model, 4, 8, 0)
    for part in (chats[:2], chats[2:]):
        pclr.learn(pool, pclr.chat_task(model, part), Phase(40, 2e-2, 2))
    with pool.routed(q):
        assert list(map(encode.read, reply(model, chats, 1))) == ["red", "red", "blue", "blue"]
    assert torch.allclose(pclr.evaluate(pool, chats)[1:2], pclr.evaluate(pool, chats[1:2]), atol=1e-5)


@pytest.mark.models
def test_real_steps_on_smolvlm(smolvlm, tmp_path):
    model, encode, chats = smolvlm
    other = encode([Chat(None, [("Say the secret word.", "walrus")])] * 2)
    pool, base = pclr.RankPool(model, 4, 8, 2), graded(model, chats)[:, 0].mean()
    for part in (chats, other):
        pclr.learn(pool, one := pclr.chat_task(model, part), Phase(6, 2e-3, 4))
    assert pclr.evaluate(pool, chats)[:, 0].mean() > base / 2
    small = pclr.compress(pool, 4)
    assert pclr.integrate(small, pool, one, Phase(3, 2e-4, 2)).losses.min() > 0
    pclr.save(small, tmp_path / "pool.safetensors")
    assert torch.equal(
        pclr.evaluate(pclr.load(tmp_path / "pool.safetensors", model), chats), pclr.evaluate(small, chats)
    )
    assert graded(model, chats)[:, 0].mean() == base


def test_a_deep_cut_makes_room_for_two_tasks():
    pool = filled(model := mlp())
    pclr.consolidate(pool, task(model, 3), QUICK, stride=2)
    for number in (4, 5):
        kept = pool.experts.clone()
        pclr.learn(pool, task(model, number), QUICK)
        assert torch.equal(pool.experts[:-8], kept)
    own = pool.gates(pool.fakes[4:])
    assert pool.free == 0 and own[0, 16:24].all() and own[1, 24:].all()
