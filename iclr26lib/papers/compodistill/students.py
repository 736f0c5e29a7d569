"""Making a student: a thinner copy of a teacher, and the teacher's adapter."""

import copy

from torch import nn

from iclr26lib.conventions import check_counts, seeded
from iclr26lib.errors import InputError
from iclr26lib.models.llava import Llava


def check_match(student: Llava, tokens: tuple[str, ...], size: int) -> None:
    """Logits can be compared only if each id is the same token to the student and to a teacher with these."""
    sizes = student.lm.config.vocab_size, size
    if sizes[0] > sizes[1] or any(a != b for a, b in zip(student.tokens, tokens, strict=False)):
        raise InputError(
            f"The two models cannot be matched: the student's {sizes[0]:,} tokens must be the first of the "
            f"teacher's {sizes[1]:,}. Use a student with the teacher's tokenizer."
        )


def fetch_adapter(student: Llava, teacher: Llava, seed: int = 0) -> Llava:
    """Teacher adapter fetch, in place: the student's image tokens become P_S(P_T(z)), with P_T frozen."""
    with seeded(seed):
        p_s = nn.Linear(teacher.lm.config.hidden_size, student.lm.config.hidden_size)
    p_t = copy.deepcopy(teacher.adapter).requires_grad_(False)
    student.adapter, student.tower = nn.Sequential(p_t, p_s).to(student.lm.device), teacher.tower
    return student


def thinned(teacher: Llava, every: int = 3) -> Llava:
    """A copy with one layer in `every`, and always the last: a student for a model that has no smaller relative."""
    check_counts(every=every)
    student = copy.deepcopy(teacher)
    kept, config, body = range(teacher.depth)[::-every][::-1], student.lm.config, student.lm.base_model
    body.layers, config.num_hidden_layers = nn.ModuleList(body.layers[i] for i in kept), len(kept)
    if getattr(config, "layer_types", None):
        config.layer_types = [config.layer_types[i] for i in kept]
    for place, layer in enumerate(body.layers):
        for module in filter(lambda module: hasattr(module, "layer_idx"), layer.modules()):
            module.layer_idx = place
    return student
