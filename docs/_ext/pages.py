"""Read a Markdown page as a notebook whose cells are its `python` blocks, and run it.

Pages run from the repository's root. They share one kernel, since importing PyMC and loading
compiled code take longer than most pages do, but each starts with no names defined.
"""

import atexit
import os
import re
from functools import cache
from pathlib import Path
from shutil import rmtree
from tempfile import mkdtemp

from jupyter_client import AsyncKernelManager
from jupyter_core.utils import run_sync
from nbclient import NotebookClient
from nbformat import NotebookNode
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"^```python\n(.*?)\n```$", re.MULTILINE | re.DOTALL)
PLOT_OBJECT = re.compile(r"\[?(<arviz_plots\.|<matplotlib\.|<Axes|Text\()")
PREPARE = Path(__file__).with_name("prepare_page.py").read_text()


@cache
def kernel() -> AsyncKernelManager:
    sockets = mkdtemp()
    atexit.register(rmtree, sockets, ignore_errors=True)
    transport = {"transport": "ipc", "ip": f"{sockets}/kernel"} if os.name == "posix" else {}
    manager = AsyncKernelManager(**transport)
    run_sync(manager.start_kernel)(cwd=ROOT)
    atexit.register(run_sync(manager.shutdown_kernel), now=True)
    return manager


def run(cells: list[NotebookNode]) -> None:
    """Fill in the cells' outputs. An error in one of them ends the build."""
    setup = [new_code_cell(PREPARE), new_code_cell("%reset -f")]
    notebook = new_notebook()
    notebook.cells = setup + cells
    client = NotebookClient(notebook, km=kernel(), timeout=600, record_timing=False)
    try:
        client.execute()
    finally:
        client.kc.stop_channels()
    for cell in cells:  # a plot's output is its picture, not the object that the call returns
        cell.get("outputs", [])[:] = filter(is_worth_showing, cell.get("outputs", []))


def is_worth_showing(output: NotebookNode) -> bool:
    return not PLOT_OBJECT.match(output.get("data", {}).get("text/plain", ""))


def read(text: str) -> NotebookNode:
    parts = BLOCK.split(text)
    cells = [(new_markdown_cell, new_code_cell)[i % 2](part) for i, part in enumerate(parts)]
    if len(cells) > 1:
        run(cells)
    language = {"name": "python", "file_extension": ".py", "pygments_lexer": "python"}
    return new_notebook(cells=cells, metadata={"language_info": language})
