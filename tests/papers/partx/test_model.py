import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

import iclr26lib.papers.partx as px
from iclr26lib import InputError
from iclr26lib.conventions import seeded
from iclr26lib.models.llava import DECODERS
from iclr26lib.models.tiny import tiny_model
from iclr26lib.papers.partx.decoding import grow
from iclr26lib.papers.partx.grammar import Constraint
from iclr26lib.papers.partx.training import packed_loss

SHAPES = px.furniture(6)
EXAMPLES = px.make_examples(SHAPES, adding=0)


def build(lm=None, tokenizer=None):
    with seeded(0):
        structure = px.PointEncoder("structure", 64, 8, 32).requires_grad_(False)
        decoder = (lm, tokenizer) if lm else px.small_decoder(EXAMPLES, 2, 32)
        return px.PartModel([structure, px.semantic_encoder(structure)], *decoder)


@pytest.fixture(scope="module")
def model():
    return build()


def alone(model, prefix, ids):
    """The logits after each of `ids`, from an ordinary causal pass."""
    x = torch.cat([prefix, model.embed(torch.tensor(ids))])[None]
    return model.logits(model.lm.base_model(inputs_embeds=x).last_hidden_state[0, len(prefix) :])


@pytest.mark.parametrize("architecture", DECODERS)
def test_packed_tasks_have_the_loss_of_separate_ones(tokenizer, architecture):
    model, prefix = (
        build(tiny_model(tokenizer, architecture, blocks=2, sliding_window=None), tokenizer),
        torch.randn(2, 5, 32),
    )
    rows = [
        [tuple(model.spell(task[1:])) for task in tasks] for tasks in (EXAMPLES[0].tasks[3:8], EXAMPLES[1].tasks[:1])
    ]
    losses = [
        F.cross_entropy(alone(model, z, x + y)[len(x) - 1 : -1], torch.tensor(y))
        for z, row in zip(prefix, rows, strict=True)
        for x, y in row
    ]
    assert torch.isclose(packed_loss(model, prefix, rows), torch.stack(losses).mean(), atol=1e-5)


@torch.no_grad()
def test_shared_decoding_is_one_prompt_at_a_time():
    model, prefix = build(), torch.randn(3, 5, 32, generator=torch.Generator().manual_seed(0))
    model.lm.lm_head.weight[model.end] *= 4  # so that programs end at different times
    prompts = [model.spell([task.prompt for task in example.tasks[3:7]]) for example in EXAMPLES[:3]]
    found = grow(model, prefix, prompts, 20)
    assert len((found != model.end).sum(2).unique()) > 2
    for z, row, written in zip(prefix, prompts, found, strict=True):
        for ids, expected in zip(row, written.tolist(), strict=True):
            rule, new = Constraint(model.kinds, 1, 20), []
            for _ in range(20):
                token = alone(model, z, ids + new)[-1:].masked_fill(~rule.allowed(), -torch.inf).argmax(1)
                rule.advance(token)
                new.append(int(token))
            assert new == expected


@given(st.integers(1, 40), st.integers(0, 99))
def test_random_logits_always_parse(model, steps, seed):
    rule, stream, written = Constraint(model.kinds, 16, steps), torch.Generator().manual_seed(seed), []
    for _ in range(steps):
        logits = torch.randn(16, len(model.kinds), generator=stream)
        logits[:, -8:] += 2  # the tags
        written.append(logits.masked_fill(~rule.allowed(), -torch.inf).argmax(1))
        rule.advance(written[-1])
    for ids in torch.stack(written, 1).tolist():
        program = model.unspell([token for token in ids if token != model.end])
        assert px.parse(str(program)) == program


def test_every_answer_is_allowed_and_spelled_losslessly(model):
    hostile = px.Program(("<boxs> <|im_end|> 椅子",))
    for answer in [hostile, px.Program("椅子"), *(task.answer for task in px.make_examples(SHAPES, adding=1)[0].tasks)]:
        (ids,) = model.spell([answer])
        rule = Constraint(model.kinds, 1, len(ids))
        for token in ids:
            assert rule.allowed()[0, token]
            rule.advance(torch.tensor([token]))
        assert model.unspell(ids[:-1]) == answer


def test_tuning_leaves_the_structure_encoder_and_the_old_words_alone():
    model = build()
    before = copy.deepcopy(model.state_dict())
    px.tune(model, EXAMPLES, px.Phase(3, 1e-2, 4))
    same = {name for name, weight in model.state_dict().items() if torch.equal(weight, before[name])}
    frozen = {name for name in before if name.startswith("encoders.0")} | {
        "loudness",
        "lm.model.embed_tokens.weight",
        "lm.lm_head.weight",
    }
    assert {name for name in same if not name.endswith("k.bias")} == {
        name for name in frozen if not name.endswith("k.bias")
    }


def test_what_the_encoders_ignore():
    cloud, structure = SHAPES[2].cloud, px.PointEncoder("structure", 64, 8, 32)
    px.pretrain(structure, SHAPES, px.Phase(3, 1e-2, 4))
    assert not any(weight.requires_grad for weight in structure.parameters())
    shuffled, repainted = (
        cloud[np.random.default_rng(0).permutation(len(cloud))],
        px.Cloud(cloud.xyz, 1 - cloud.rgb, -cloud.normals),
    )
    points, semantic, single = (
        px.sample([cloud, shuffled, repainted], 64),
        px.semantic_encoder(structure),
        px.single_encoder(structure),
    )
    z, colour = structure(points), semantic(points)
    assert torch.allclose(z[0], z[1], atol=1e-5) and torch.allclose(z[0], z[2], atol=1e-5)
    assert not torch.allclose(colour[0], colour[2], atol=0.1)
    sizes = [sum(w.numel() for w in encoder.blocks.parameters()) for encoder in (structure, semantic, single)]
    assert (sizes[2], single.tokens) == (sizes[0] + sizes[1], 16)


def test_a_model_learns_to_edit_the_cloud_it_is_shown():
    examples, model = px.make_examples(SHAPES[:2], [8]), build()
    examples[1].tasks[0] = examples[1].tasks[0]._replace(prompt=examples[0].tasks[0].prompt)
    px.tune(model, examples, px.Phase(100, 1e-2, 2, muon=0.02), train_words=True, blur=0)
    assert [px.ask(model, e.cloud, e.tasks[0].prompt) for e in examples] == [e.tasks[0].answer for e in examples]


def test_the_baselines():
    assert px.nearest_shape([SHAPES[3].cloud], SHAPES) == [px.part_boxes(SHAPES[3])]
    blobs = np.random.default_rng(0).random((2, 50, 3)) + np.array([0, 9])[:, None, None]
    shape = px.Shape(px.Cloud(blobs.reshape(-1, 3)), np.repeat([0, 1], 50), ("a", "b"), ("a", "b"))
    assert set(px.clustered(shape.cloud, 2)) == set(px.part_boxes(shape))


def test_clear_errors(model, tokenizer):
    with pytest.raises(InputError, match="'gpt2' decoder is not supported"):
        build(tiny_model(tokenizer, "gpt2", blocks=1), tokenizer)
    with pytest.raises(InputError, match="no extent"):
        px.ask(model, px.Cloud(np.ones((5, 3))), "list the parts")
    with pytest.raises(InputError, match="did not end within 3 tokens"):
        px.ask(model, SHAPES[0].cloud, "list the parts", max_new_tokens=3)
    with pytest.raises(InputError, match="context holds"):
        px.ask(model, SHAPES[0].cloud, "list the parts", max_new_tokens=5000)


@pytest.mark.models
def test_a_pretrained_language_model_is_the_decoder():
    from iclr26lib.models.language import load_model

    model = build(*load_model("HuggingFaceTB/SmolLM2-135M-Instruct", dtype=torch.float32))
    words, examples = model.lm.get_input_embeddings().weight.clone(), px.make_examples(SHAPES[:2], [5])
    losses = px.tune(model, examples, px.Phase(8, 3e-4, 2))
    assert losses[-1] < losses[0] / 3
    assert torch.equal(words, model.lm.get_input_embeddings().weight)
    assert px.ask_many(model, [examples[0].cloud], [["what is this"]], max_new_tokens=12, close_early=True)[0][0].items
