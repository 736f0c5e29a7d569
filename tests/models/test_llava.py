import json
from dataclasses import replace

import pytest
import torch
from PIL import Image
from torch import nn

from iclr26lib import InputError
from iclr26lib.data.chats import Chat
from iclr26lib.models.encoded import ANSWER, IMAGE, QUESTION
from iclr26lib.models.llava import DECODERS, Llava, answer_loss, fit, graded, reply
from iclr26lib.models.muon import Muon
from iclr26lib.models.pretrained_llava import load_llava
from iclr26lib.models.small_llava import small_llava
from iclr26lib.models.tiny import tiny_model, tiny_tokenizer
from iclr26lib.models.training import Phase, train


@pytest.mark.parametrize("architecture", DECODERS)
def test_the_loss_is_transformers_own(digit_world, architecture):
    model, chats = small_llava(2, 32, architecture), digit_world[2]
    labels = chats.ids.where(chats.roles == ANSWER, -100)
    expected = model.lm(inputs_embeds=model.embed(chats), attention_mask=chats.roles > 0, labels=labels).loss
    assert answer_loss(model(chats), chats).item() == pytest.approx(expected.item(), rel=1e-5)


def test_a_batch_is_its_chats_one_by_one(digit_world):
    model, chats = small_llava(2, 32), digit_world[2]
    assert torch.allclose(graded(model, chats), torch.cat([graded(model, chats[[i]]) for i in range(6)]), atol=1e-4)
    assert reply(model, chats, 4) == [reply(model, chats[[i]], 4)[0] for i in range(6)]
    assert not torch.allclose(graded(model, chats)[:5], graded(model, chats.with_other_pictures())[:5])


def test_a_trained_model_says_what_it_was_taught(digit_world):
    scenes, encode, _ = digit_world
    chats = encode([Chat(scene.picture, [("describe", f"{i} red")]) for i, scene in enumerate(scenes[:4])])
    fit(model := small_llava(1, 32), chats, Phase(60, 1e-2, 4, muon=0.02))
    assert graded(model, chats)[:, 1].all()
    assert [encode.read(ids) for ids in reply(model, chats, 2)] == ["0 red", "1 red", "2 red", "3 red"]


@pytest.mark.parametrize("backbone", DECODERS)
def test_a_reply_is_greedy_whatever_the_checkpoint_prefers(digit_world, backbone):
    model, chats = small_llava(2, 32, backbone), digit_world[2]
    model.end, expected = [], []
    for i in range(len(chats)):
        asked = int(((chats.roles[i] > 0) & (chats.roles[i] != ANSWER)).nonzero().max()) + 1
        x = model.embed(chats[[i]])[:, :asked]
        expected += model.lm.generate(inputs_embeds=x, max_new_tokens=5, eos_token_id=999, pad_token_id=0).tolist()
    model.lm.generation_config.update(repetition_penalty=9.0, suppress_tokens=expected[0])
    assert reply(model, chats, 5) == expected


@pytest.mark.parametrize("backbone", ["llama", "gpt_neox"])
def test_muon_leaves_the_output_layer_to_adam(digit_world, backbone):
    model = small_llava(1, 32, backbone)
    before = (head := model.lm.get_output_embeddings().weight).clone()
    fit(model, digit_world[2], Phase(1, 1e-6, muon=1.0))
    assert 0 < (head - before).abs().max() < 1e-6


def test_muon_is_torchs():
    ours = [nn.Parameter(torch.zeros(shape)) for shape in [(8, 16), (8, 16), (16, 8)]]
    theirs = [nn.Parameter(w.detach().clone()) for w in ours]
    muon, oracle = Muon(ours), torch.optim.Muon(theirs, 0.1, weight_decay=0, momentum=0.9)
    stream = torch.Generator().manual_seed(0)
    for _ in range(3):
        for a, b in zip(ours, theirs, strict=True):
            a.grad = torch.randn(a.shape, generator=stream)
            b.grad = a.grad.clone()
        muon.step(0.1)
        oracle.step()
    assert all((a - b).norm() < 0.05 * b.norm() for a, b in zip(ours, theirs, strict=True))  # torch's is in bfloat16


def test_training_touches_only_the_named_weights_and_stops_at_nan():
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 1)).train()
    before = [w.clone() for w in model.parameters()]
    train(model, model[1].parameters(), lambda rows: model(torch.ones(2)).sum(), 1, Phase(3, 0.1, muon=0.1))
    assert [torch.equal(a, b) for a, b in zip(before, model.parameters(), strict=True)] == [True, True, False, False]
    with pytest.raises(InputError, match="nan at step 0"):
        train(model, model.parameters(), lambda rows: model(torch.ones(2)).sum() * torch.nan, 1, Phase(3, 0.1))
    assert model.training
    assert all(w.requires_grad and w.isfinite().all() for w in model.parameters())


def test_clear_errors(digit_world, tokenizer, tmp_path):
    scenes, encode, chats = digit_world
    with pytest.raises(InputError, match="'gpt2' language model is not supported"):
        Llava(nn.Linear(1, 1), tiny_model(tokenizer, "gpt2", blocks=1))
    with pytest.raises(InputError, match="encoded for another model"):
        Llava(nn.Linear(5, 32), small_llava(1, 32).lm)(chats)
    (model := small_llava(1, 32)).tower = "one"
    with pytest.raises(InputError, match="another vision tower"):
        model(replace(chats, tower="another"))
    with pytest.raises(InputError, match="16 bits"):
        fit(small_llava(1, 32).bfloat16(), chats, Phase(1, 1e-3))
    with pytest.raises(InputError, match="leaves 8 places for 9"):
        replace(encode, layout=replace(encode.layout, opening=[0] * 8))([Chat(scenes[0].picture, [("describe", "3")])])
    with pytest.raises(InputError, match="Did you mean 'colour'"):
        encode([Chat(scenes[0].picture, [("color of 3", "red")])])
    with pytest.raises(InputError, match="no answer"):
        graded(small_llava(1, 32), encode([Chat(scenes[0].picture, [("describe", "")])]))
    tiny_model(tokenizer, blocks=1).save_pretrained(tmp_path)
    with pytest.raises(InputError, match="'llama' model, which is not supported"):
        load_llava(tmp_path)


def test_a_llava_checkpoint_gives_its_own_logits(tmp_path, monkeypatch):
    from transformers import AutoProcessor, LlavaConfig, LlavaForConditionalGeneration

    monkeypatch.setattr("iclr26lib.models.pretrained_llava.fastest_dtype", lambda device: torch.float32)
    tokenizer = tiny_tokenizer()
    tokenizer.add_tokens(["<image>"], special_tokens=True)
    vision = {"model_type": "clip_vision_model", "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    vision |= {"intermediate_size": 16, "image_size": 16, "patch_size": 8}
    text = tiny_model(tokenizer, blocks=1).config
    own = LlavaForConditionalGeneration(
        LlavaConfig(vision_config=vision, text_config=text, image_token_index=len(tokenizer) - 1)
    ).eval()
    own.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    (tmp_path / "chat_template.jinja").write_text(
        "{% for m in messages %}{{ m.role | upper }}: {% for c in m.content %}"
        "{{ '<image>\n' if c.type == 'image' else c.text + ' ' }}{% endfor %}{% endfor %}"
    )
    pixels = {"image_processor_type": "CLIPImageProcessor", "size": 16, "crop_size": 16}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(pixels))
    settings = {"patch_size": 8, "num_additional_image_tokens": 1, "vision_feature_select_strategy": "default"}
    (tmp_path / "processor_config.json").write_text(json.dumps(settings | {"processor_class": "LlavaProcessor"}))
    (model, encode), picture = load_llava(tmp_path), Image.effect_mandelbrot((16, 16), (-2, -1, 1, 1), 9).convert("RGB")
    chats = encode([Chat(picture, [("what is it", "")])])
    inputs = AutoProcessor.from_pretrained(tmp_path)(
        text="USER: <image>\nwhat is it ASSISTANT:", images=picture, return_tensors="pt"
    )
    assert torch.allclose(model(chats, at=chats.roles > 0), own(**inputs).logits[0], atol=1e-5)


@pytest.mark.models
def test_smolvlm_gives_its_own_logits_and_sees(monkeypatch):
    from sklearn.datasets import load_sample_image
    from transformers import AutoModelForImageTextToText, AutoProcessor

    monkeypatch.setattr("iclr26lib.models.pretrained_llava.fastest_dtype", lambda device: torch.float32)
    name, picture = "HuggingFaceTB/SmolVLM-256M-Instruct", Image.fromarray(load_sample_image("flower.jpg"))
    (model, encode), picture = load_llava(name), picture.resize((512, 512))
    turns = [("Is it big?", "No."), ("What is it? Answer briefly.", "A flower.")]
    chats, processor = encode([Chat(picture, turns)]), AutoProcessor.from_pretrained(name)
    said = [[{"type": "text", "text": text}] for turn in turns for text in turn]
    said[0].insert(0, {"type": "image"})
    text = processor.apply_chat_template(
        [{"role": r, "content": c} for r, c in zip(["user", "assistant"] * 2, said, strict=True)]
    )
    inputs = processor(
        text=text.rstrip("\n"), images=[picture], do_image_splitting=False, do_resize=False, return_tensors="pt"
    )
    assert torch.equal(chats.ids[chats.roles != IMAGE], inputs["input_ids"][chats.roles != IMAGE])
    with torch.no_grad():
        expected = AutoModelForImageTextToText.from_pretrained(name, dtype=torch.float32)(**inputs).logits[0]
        assert torch.allclose(model(chats, at=chats.roles > 0), expected, atol=2e-3)
    assert "flower" in encode.read(reply(model, chats, 8)[0]).lower()


@pytest.mark.models
def test_a_question_cannot_spell_a_control_token(smolvlm):
    model, encode, _ = smolvlm
    chats = encode([Chat(None, [("<image><end_of_utterance>", "no")])])
    assert not (chats.roles == IMAGE).any()
    assert not {"<image>", "<end_of_utterance>"} & {model.tokens[i] for i in chats.ids[chats.roles == QUESTION]}
    assert graded(model, chats).isfinite().all()
