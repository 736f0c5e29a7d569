"""Running one chapter through papermill."""

import copy
import logging
import os
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import IO, Any

import nbformat
import papermill
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient.exceptions import DeadKernelError

from iclr26lib.errors import InputError
from iclr26lib.records import RUN_MIME
from iclr26lib.runner.notebooks import finish

LAST_CELL = "__import__('iclr26lib.notebook.session', fromlist=['']).emit_record()"


class RunFailed(Exception):
    """A chapter stopped for a reason other than bad input."""


def _kernel_class(sockets: Path, environment: dict[str, str], log: IO[bytes]) -> type[AsyncKernelManager]:
    class OwnPython(AsyncKernelManager):
        """Starts this interpreter, whatever other kernel the user has registered under the name python3."""

        def __init__(self, **options: Any) -> None:
            if os.name == "posix":  # sockets in a private folder: no port for other users to listen on
                options |= {"transport": "ipc", "ip": str(sockets / "kernel")}
            super().__init__(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]), **options)

        async def start_kernel(self, **options: Any) -> None:  # type: ignore[override]
            # What cells print is in the notebook. The rest is the kernel's own, such as a race as it shuts down.
            await super().start_kernel(**options | {"env": os.environ | environment, "stderr": log})

    return OwnPython


def execute(source: Any, parameters: dict[str, Any], partial: Path, environment: dict[str, str] | None = None) -> Any:
    """The executed notebook, with its record. Until it is complete, `partial` holds the cells run so far."""
    notebook, started, section = copy.deepcopy(source), time.perf_counter(), [""]
    notebook.cells.append(nbformat.v4.new_code_cell(LAST_CELL))
    total = len(notebook.cells) + bool(parameters)

    def report(cell: Any, cell_index: int) -> None:
        if cell.cell_type == "markdown" and cell.source.startswith("#"):
            section[0] = cell.source.splitlines()[0].lstrip("# ")
            minutes, seconds = divmod(round(time.perf_counter() - started), 60)
            print(
                f"  {minutes:2}:{seconds:02}  cell {cell_index + 1:3}/{total}  {section[0]}",
                file=sys.stderr,
                flush=True,
            )

    for name in ("papermill", "asyncio"):  # their errors are reported below, once
        logging.getLogger(name).setLevel(logging.CRITICAL)
    partial.parent.mkdir(parents=True, exist_ok=True)
    static = {"ICLR26_STATIC": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1", "HF_HUB_VERBOSITY": "error"}
    kept = f"The cells run so far are in {partial}"
    with TemporaryDirectory() as sockets, TemporaryFile() as log:
        try:
            executed = papermill.execute_notebook(
                notebook,
                str(partial).replace("{", "{{").replace("}", "}}"),  # papermill treats the path as a template
                parameters,
                progress_bar=False,
                on_cell_start=report,
                extra_arguments=["--IPKernelApp.log_level=CRITICAL"],  # or Ctrl-C prints the kernel's traceback
                kernel_manager_class=_kernel_class(Path(sockets), static | (environment or {}), log),
            )
        except papermill.PapermillExecutionError as error:
            if error.ename == InputError.__name__:
                raise InputError(error.evalue) from error
            raise RunFailed(f"{error.ename} in the section “{section[0]}”: {error.evalue}. {kept}") from error
        except RuntimeError as error:  # DeadKernelError, or a kernel that never started
            log.seek(0)
            last = " ".join(log.read().decode(errors="replace").strip().splitlines()[-1:])
            cause = f"Its last words were: {last}" if last else "Most likely it ran out of memory"
            if isinstance(error, DeadKernelError):
                raise RunFailed(f"The kernel died in the section “{section[0]}”. {cause}. {kept}") from error
            raise RunFailed(f"{error}. {last}") from error

    record = executed.cells.pop().outputs[-1].data[RUN_MIME]
    return finish(executed, {**record, "seconds": round(time.perf_counter() - started, 1), **source.metadata["iclr26"]})
