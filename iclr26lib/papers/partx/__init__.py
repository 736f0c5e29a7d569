"""Part-X-MLLM: a language model that answers in programs over a shape's parts (Wang et al., 2026)."""

from iclr26lib.data.clouds import Cloud, Shape, read_cloud, read_shapes
from iclr26lib.data.furniture import furniture
from iclr26lib.models.training import Phase
from iclr26lib.papers.partx.backends import Backend, Points, Voxels, run
from iclr26lib.papers.partx.baselines import clustered, nearest_shape
from iclr26lib.papers.partx.boxes import Box, dequantise, iou, listing_scores, matched_iou, part_boxes, quantise
from iclr26lib.papers.partx.decoding import ask, ask_many
from iclr26lib.papers.partx.encoder import PointEncoder, sample, semantic_encoder, single_encoder
from iclr26lib.papers.partx.granularity import clusters, merge
from iclr26lib.papers.partx.model import PartModel
from iclr26lib.papers.partx.program import Edit, Program, ProgramError, parse
from iclr26lib.papers.partx.tasks import TYPES, Example, Exchange, make_examples
from iclr26lib.papers.partx.training import pretrain, small_decoder, tune

__all__ = [
    "TYPES",
    "Backend",
    "Box",
    "Cloud",
    "Edit",
    "Example",
    "Exchange",
    "PartModel",
    "Phase",
    "PointEncoder",
    "Points",
    "Program",
    "ProgramError",
    "Shape",
    "Voxels",
    "ask",
    "ask_many",
    "clustered",
    "clusters",
    "dequantise",
    "furniture",
    "iou",
    "listing_scores",
    "make_examples",
    "matched_iou",
    "merge",
    "nearest_shape",
    "parse",
    "part_boxes",
    "pretrain",
    "quantise",
    "read_cloud",
    "read_shapes",
    "run",
    "sample",
    "semantic_encoder",
    "single_encoder",
    "small_decoder",
    "tune",
]
