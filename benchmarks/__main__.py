"""`python -m benchmarks [NAME...]` measures those chapters, or all, and updates their rows in `results/`."""

import importlib
import json
import subprocess
import sys
from pathlib import Path

from iclr26lib.conventions import describe_device, pick_device
from iclr26lib.folders import replacing
from iclr26lib.runner import book


def main(names: list[str]) -> None:
    device = pick_device()
    path = Path(__file__).with_name("results") / ("gpu.json" if device.type == "cuda" else "cpu.json")
    chapters = [book.find(name).name for name in names] or [chapter.name for chapter in book.written()]
    hardware, old = describe_device(device), json.loads(path.read_bytes()) if path.exists() else {}
    rows = [row for row in old.get("rows", []) if row["chapter"] not in chapters]
    commit = subprocess.check_output(["git", "describe", "--always", "--dirty"], cwd=book.ROOT, text=True).strip()
    measured = old.get("measured", {}) | {name: {"hardware": hardware, "commit": commit} for name in chapters}
    for chapter in chapters:
        for row in importlib.import_module(f"benchmarks.{chapter}").rows(device):
            print(f"{row['peer_s'] / row['ours_s']:7.2f}x  {row['task']}; {row['size']}; {row['peer']}", flush=True)
            rows.append(
                {"chapter": chapter} | {k: float(f"{v:.4g}") if isinstance(v, float) else v for k, v in row.items()}
            )
    with replacing(path) as draft:
        results = {"hardware": hardware, "commit": commit, "measured": measured, "rows": rows}
        draft.write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main(sys.argv[1:])
