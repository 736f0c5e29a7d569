"""PCLR: a fixed pool of LoRA ranks for a stream of tasks (Meng, Qiao, Zhang, Liu and Xie, 2026)."""

from iclr26lib.papers.pclr.metrics import summarise
from iclr26lib.papers.pclr.phases import (
    Integration,
    compress,
    consolidate,
    integrate,
    keep_training,
    key_loss,
    learn,
    strides,
    survivors,
    top_k_divergence,
)
from iclr26lib.papers.pclr.pool import RankPool
from iclr26lib.papers.pclr.storage import load, save
from iclr26lib.papers.pclr.tasks import Task, chat_task, evaluate, queries

__all__ = [
    "Integration",
    "RankPool",
    "Task",
    "chat_task",
    "compress",
    "consolidate",
    "evaluate",
    "integrate",
    "keep_training",
    "key_loss",
    "learn",
    "load",
    "queries",
    "save",
    "strides",
    "summarise",
    "survivors",
    "top_k_divergence",
]
