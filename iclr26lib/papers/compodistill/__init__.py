"""CompoDistill: distilling where a multimodal model looks (Kim, Kim, Seo and Park, 2026)."""

from iclr26lib.models.llava_lora import add_lora
from iclr26lib.papers.compodistill.attention import look
from iclr26lib.papers.compodistill.diagnosis import attention_similarity, gaze, graded_with_teacher
from iclr26lib.papers.compodistill.losses import attention_loss, band_layers, entries, group, logit_loss, similarity
from iclr26lib.papers.compodistill.stages import Lesson, distil, distillation_loss, teach
from iclr26lib.papers.compodistill.students import fetch_adapter, thinned

__all__ = [
    "Lesson",
    "add_lora",
    "attention_loss",
    "attention_similarity",
    "band_layers",
    "distil",
    "distillation_loss",
    "entries",
    "fetch_adapter",
    "gaze",
    "graded_with_teacher",
    "group",
    "logit_loss",
    "look",
    "similarity",
    "teach",
    "thinned",
]
