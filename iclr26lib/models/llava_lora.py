"""LoRA for a `Llava`'s language model."""

from iclr26lib.conventions import check_counts, seeded
from iclr26lib.models.llava import Llava


def add_lora(model: Llava, rank: int = 128, seed: int = 0) -> Llava:
    """Freeze the language model, in place, and give each of its blocks' linear layers a LoRA with α = 2 × rank."""
    from peft import LoraConfig, inject_adapter_in_model

    check_counts(rank=rank)
    model.lm.requires_grad_(False)
    with seeded(seed):
        settings = LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear")
        inject_adapter_in_model(settings, model.lm.base_model)
    for weight in filter(lambda weight: weight.requires_grad, model.lm.parameters()):
        weight.data = weight.data.float()  # a small step would be rounded away in 16 bits
    return model
