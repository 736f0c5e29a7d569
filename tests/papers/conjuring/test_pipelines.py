import copy

import diffusers
import pytest
import torch
from transformers import CLIPTextModelWithProjection

import iclr26lib.papers.conjuring as conj
from iclr26lib import InputError
from iclr26lib.conventions import seeded

TEXTS = ["a red fox", "the cold sea"]


def with_sampler(name, **settings):
    pipe = conj.tiny_pipeline()
    extra = {"clip_sample": False} if name in ("DDIMScheduler", "DDPMScheduler") else {}
    pipe.scheduler = getattr(diffusers, name).from_config(pipe.scheduler.config, **settings, **extra)
    return pipe


def sdxl():
    old = conj.tiny_pipeline()
    settings = {"cross_attention_dim": 32, "addition_embed_type": "text_time", "addition_time_embed_dim": 4}
    with seeded(0):
        second = CLIPTextModelWithProjection(old.text_encoder.config)
        unet = diffusers.UNet2DConditionModel.from_config(
            dict(old.unet.config)
            | settings
            | {"projection_class_embeddings_input_dim": 24 + 512, "_use_default_values": []}
        )
    scheduler = diffusers.EulerDiscreteScheduler.from_config(old.scheduler.config)
    parts = (old.vae, old.text_encoder, second, old.tokenizer, old.tokenizer, unet, scheduler)
    return diffusers.StableDiffusionXLPipeline(*parts)


def sd3():
    old = conj.tiny_pipeline()
    sizes = {"attention_head_dim": 8, "num_attention_heads": 2, "joint_attention_dim": 32, "caption_projection_dim": 16}
    with seeded(0):
        encoder = CLIPTextModelWithProjection(old.text_encoder.config)
        network = diffusers.SD3Transformer2DModel(8, 2, 4, 1, **sizes, pooled_projection_dim=1024, out_channels=4)
    scheduler = diffusers.FlowMatchEulerDiscreteScheduler(shift=3)
    parts = (network, scheduler, old.vae, encoder, old.tokenizer, encoder, old.tokenizer, None, None)
    return diffusers.StableDiffusion3Pipeline(*parts)


PIPELINES = {
    "LMS": conj.tiny_pipeline,
    "DDIM": lambda: with_sampler("DDIMScheduler"),
    "PNDM": lambda: with_sampler("PNDMScheduler", skip_prk_steps=True),
    "DPM, v": lambda: with_sampler("DPMSolverMultistepScheduler", prediction_type="v_prediction"),
    "SDXL": sdxl,
    "SD3": sd3,
}


@pytest.mark.parametrize("guidance", [1.0, 5.0])
@pytest.mark.parametrize("kind", PIPELINES)
def test_our_trajectories_end_where_the_pipelines_own_do(kind, guidance):
    pipe = PIPELINES[kind]()
    pipe.set_progress_bar_config(disable=True)
    states = conj.from_diffusers(pipe, steps=4, guidance=guidance, samples=1).distance(*TEXTS).states[:, 0]
    pipe.scheduler.set_timesteps(4)
    noise = states[:, 0] / getattr(pipe.scheduler, "init_noise_sigma", 1)
    theirs = pipe(TEXTS, num_inference_steps=4, guidance_scale=guidance, latents=noise, output_type="latent").images
    assert (states[:, -1] - theirs).norm() < 1e-2 * (theirs[0] - theirs[1]).norm()


def test_the_distance_equals_a_plain_loop_over_the_unet():
    pipe, w = conj.tiny_pipeline(), 7.5
    found = conj.from_diffusers(pipe, steps=4, guidance=w, samples=1).distance(*TEXTS)
    gaps = []
    with torch.no_grad():
        texts = pipe.encode_prompt(["", *TEXTS], "cpu", 1, False)[0]
        for own in (0, 1):
            pipe.scheduler.set_timesteps(4)
            x = found.states[own, :, 0]
            for t in pipe.scheduler.timesteps:
                blank, *each = pipe.unet(pipe.scheduler.scale_model_input(x, t).expand(3, -1, -1, -1), t, texts).sample
                guided = [blank + w * (eps - blank) for eps in each]
                gaps.append((guided[0] - guided[1]).square().sum())
                x = pipe.scheduler.step(guided[own][None], t, x).prev_sample
    assert found.value.item() == pytest.approx(torch.stack(gaps).mean().item(), rel=1e-4)
    assert found.heatmap.shape == (8, 8)
    assert found.heatmap.sum().item() == pytest.approx(found.value.item(), rel=1e-4)


@pytest.mark.parametrize("name", ["DDPMScheduler", "EulerAncestralDiscreteScheduler"])
def test_a_random_sampler_shares_its_noise_between_texts(name):
    sim = conj.from_diffusers(with_sampler(name), steps=3, samples=2)
    before = torch.get_rng_state()
    torch.testing.assert_close(sim.matrix(["x", *TEXTS]).gaps[2, 1], sim.distance(*TEXTS).gaps, rtol=1e-3, atol=0)
    assert torch.equal(before, torch.get_rng_state())


def test_the_pipeline_comes_back_unchanged():
    pipe = conj.tiny_pipeline()
    scheduler, weights = pipe.scheduler, copy.deepcopy(pipe.unet.state_dict())
    conj.from_diffusers(pipe, steps=2).matrix(TEXTS)
    assert pipe.scheduler is scheduler
    assert len(scheduler.timesteps) == 1000
    assert pipe.unet.training
    assert not pipe.unet._forward_pre_hooks
    torch.testing.assert_close(pipe.unet.state_dict(), weights, rtol=0, atol=0)


def test_what_would_give_a_wrong_distance_is_refused():
    pipe = conj.tiny_pipeline()
    with pytest.raises(InputError, match="longer than the 77"):
        conj.from_diffusers(pipe, steps=2).distance("word " * 100, "a fox")
    with pytest.raises(InputError, match="text-to-image"):
        conj.from_diffusers(pipe.unet)

    class Overguided(type(pipe)):
        def __call__(self, prompt, guidance_scale, **options):
            return super().__call__(prompt, guidance_scale=20 * guidance_scale, **options)

    pipe.__class__ = Overguided
    with pytest.raises(InputError, match="does not step"):
        conj.from_diffusers(pipe)


def test_a_saved_pipeline_loads_but_a_pickled_one_does_not(tmp_path):
    pipe = conj.tiny_pipeline()
    pipe.save_pretrained(tmp_path / "safe")
    loaded = conj.load_pipeline(tmp_path / "safe", "cpu")
    a, b = (conj.from_diffusers(one, steps=2).distance(*TEXTS).value for one in (pipe, loaded))
    torch.testing.assert_close(a, b)
    (tmp_path / "safe/unet/diffusion_pytorch_model.safetensors").unlink()
    pipe.unet.save_pretrained(tmp_path / "safe/unet", safe_serialization=False)
    with pytest.raises(InputError, match="Could not read"):
        conj.load_pipeline(tmp_path / "safe", "cpu")
