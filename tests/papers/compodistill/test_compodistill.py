import copy
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

import iclr26lib.papers.compodistill as cd
from iclr26lib import InputError
from iclr26lib.data.chats import Chat
from iclr26lib.models.encoded import IMAGE
from iclr26lib.models.llava import DECODERS, Llava, graded
from iclr26lib.models.small_llava import small_llava
from iclr26lib.models.tiny import tiny_model
from iclr26lib.models.training import Phase


@pytest.fixture
def pair():
    return small_llava(4, 16, seed=1), small_llava(8, 32, seed=2)


def eager_maps(model, chats):
    model.lm.set_attn_implementation("eager")
    found = model.lm(inputs_embeds=model.embed(chats), attention_mask=chats.roles > 0, output_attentions=True)
    return torch.stack(found.attentions, 1).mean(2)


@pytest.mark.parametrize(
    ("architecture", "settings"), [*((a, {}) for a in DECODERS), ("mistral", {"sliding_window": 5})]
)
def test_the_maps_are_eager_attentions(digit_world, tokenizer, architecture, settings):
    model = Llava(torch.nn.Linear(38, 32), tiny_model(tokenizer, architecture, blocks=3, **settings))  # grouped heads
    chats = digit_world[2]
    logits, maps = cd.look(model, chats, [0, 2])
    assert torch.allclose(logits, model(chats), atol=1e-4)
    real = (chats.roles > 0)[:, None, :, None]
    assert torch.allclose(maps * real, eager_maps(model, chats)[:, [0, 2]] * real, atol=1e-5)


def test_the_windows_of_the_paper():
    layers = torch.arange(13.0, 24).view(1, 11, 1, 1)
    assert cd.group(layers, 7).flatten().tolist() == list(range(15, 22))  # the means of 13-17, ..., 19-23
    assert torch.equal(cd.group(layers, 11), layers)


@pytest.mark.parametrize("variant", ["paper", "code"])
def test_each_loss_is_its_definition(digit_world, pair, variant):
    chats = digit_world[2]
    s, t = (cd.look(model, chats, [1, 2])[1].detach() for model in pair)
    total = 0
    for i in range(5):  # the sixth has no picture, and adds 0
        image, real = chats.roles[i] == IMAGE, chats.roles[i] > 0
        for a, b in zip(s[i][..., image], t[i][..., image], strict=True):
            if variant == "paper":
                total += (1 - F.cosine_similarity(a[real].flatten(), b[real].flatten(), dim=0)) / 2
            else:
                a, b = a[image], b[image]
                kept = (a <= a.mean() + a.std()) & (b <= b.mean() + b.std()) & (b != 0)
                total += 1 - F.cosine_similarity(*((x * kept).sum(0) / kept.sum(0).clamp(min=1) for x in (a, b)), dim=0)
    loss = cd.attention_loss(s.requires_grad_(), t, chats.roles, variant)
    assert loss.item() == pytest.approx(total.item() / 6, abs=1e-6)
    assert torch.autograd.grad(loss, s)[0].isfinite().all()


@given(st.sampled_from(["paper", "code", "text"]), st.sampled_from([0.25, 4.0, 64.0]), st.integers(0, 99))
def test_scale_does_not_matter(digit_world, variant, factor, seed):
    roles = digit_world[2].roles
    s, t = torch.rand(2, 6, 2, roles.shape[1], roles.shape[1], generator=torch.Generator().manual_seed(seed)).tril()
    assert cd.attention_loss(factor * s, s, roles, variant).abs() < 1e-5
    assert torch.isclose(cd.attention_loss(s, factor * t, roles, variant), cd.attention_loss(s, t, roles, variant))


def test_only_the_code_variant_is_blind_to_the_question(digit_world, pair):
    scenes, encode, _ = digit_world
    chats = encode([Chat(scenes[0].picture, [(text, "red")]) for text in ("colour of 3", "digit of red")])
    s, t = (cd.look(model, chats, [1, 2])[1] for model in pair)
    assert torch.allclose(*cd.similarity(s, t, chats.roles, "code"), atol=1e-6)
    assert not torch.allclose(*cd.similarity(s, t, chats.roles, "paper"), atol=1e-6)


def test_kd_is_kl_plus_the_teachers_entropy():
    s, t = torch.randn(4, 5), torch.randn(4, 7)
    entropy = torch.distributions.Categorical(logits=t[:, :5]).entropy().mean()
    expected = F.kl_div(s.log_softmax(1), t[:, :5].softmax(1), reduction="batchmean")
    assert torch.isclose(cd.logit_loss(s, t) - entropy, expected, atol=1e-6)


def test_a_lesson_is_its_teacher(digit_world, pair):
    (student, teacher), chats, rows = pair, digit_world[2], torch.tensor([4, 0, 4, 5])
    losses = [cd.distillation_loss(student, one, chats, rows) for one in (teacher, cd.teach(teacher, chats))]
    assert torch.isclose(*losses)
    assert losses[0] > cd.distillation_loss(student, teacher, chats, rows, vat=0)


def test_each_stage_trains_what_it_should(digit_world, pair):
    (student, teacher), chats = pair, digit_world[2]
    cd.add_lora(cd.fetch_adapter(student, teacher), rank=2)

    def changed(stage):
        before = copy.deepcopy(student.state_dict())
        cd.distil(student, teacher, chats, stage, Phase(3, 1e-2, 4))
        return {name for name, weight in student.state_dict().items() if not torch.equal(weight, before[name])}

    p_s, lora = {"adapter.1.weight", "adapter.1.bias"}, {name for name in student.state_dict() if "lora_" in name}
    assert changed("dpt") == p_s
    assert changed("dft") == p_s | lora
    teacher.register_forward_pre_hook(lambda *_: pytest.fail("SFT called the teacher"))
    assert changed("sft") == p_s | lora
    assert all(map(torch.equal, student.adapter[0].parameters(), teacher.adapter.parameters()))


def test_the_diagnosis(digit_world, pair):
    (student, teacher), chats = pair, digit_world[2][:5]
    assert torch.allclose(cd.attention_similarity(teacher, teacher, chats), torch.ones(5, 8), atol=1e-5)
    assert torch.allclose(cd.graded_with_teacher(student, teacher, chats, 0), graded(student, chats), atol=1e-4)
    assert not torch.allclose(cd.graded_with_teacher(student, teacher, chats, 1), graded(student, chats), atol=1e-4)
    assert torch.allclose(cd.gaze(teacher, chats)[0], eager_maps(teacher, chats)[0, :, 12, 1:10], atol=1e-6)


def test_a_thinned_student_keeps_the_last_layer(digit_world, pair):
    student = cd.thinned(pair[1], 3)
    assert [
        torch.equal(a.mlp.up_proj.weight, pair[1].lm.model.layers[i].mlp.up_proj.weight)
        for a, i in zip(student.lm.model.layers, (1, 4, 7), strict=True)
    ] == [True] * 3
    assert cd.look(student, digit_world[2], [0, 1, 2])[1].shape[1] == 3
    assert pair[1].depth == 8


def test_models_that_cannot_be_matched(digit_world, pair):
    (student, teacher), chats, phase = pair, digit_world[2], Phase(1, 1e-3)
    with pytest.raises(InputError, match="the student has 4 layers in the band, and the teacher 2"):
        cd.distil(teacher, student, chats, "dft", phase)
    with pytest.raises(InputError, match="made for other chats"):
        cd.distil(student, cd.teach(teacher, chats[:3]), chats, "dft", phase)
    for other in (chats.with_other_pictures(), replace(chats, features=chats.features.flip(0))):
        with pytest.raises(InputError, match="other pictures"):
            cd.distil(student, cd.teach(teacher, other), chats, "dft", phase)
    student.tokens = student.tokens[::-1]
    with pytest.raises(InputError, match="teacher's tokenizer"):
        cd.distil(student, teacher, chats, "dft", phase)


@pytest.mark.models
def test_real_steps_on_smolvlm(smolvlm):
    teacher, _, chats = smolvlm
    student = cd.add_lora(cd.fetch_adapter(cd.thinned(teacher, 5), teacher), rank=8)

    def measure():
        layers = cd.band_layers(student.depth)
        with torch.no_grad():
            target = cd.group(cd.look(teacher, chats, cd.band_layers(teacher.depth))[1], len(layers))
            return -graded(student, chats)[:, 0].mean(), cd.attention_loss(
                cd.look(student, chats, layers)[1], target, chats.roles
            )

    before = measure()
    for stage, steps in {"dpt": 2, "dft": 8, "sft": 2}.items():
        cd.distil(student, teacher, chats, stage, Phase(steps, 2e-3 if stage == "dft" else 2e-4, 4), vat=20)
    assert all(new < 0.8 * old for new, old in zip(measure(), before, strict=True))
