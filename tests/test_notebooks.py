import re
import time

import nbformat
import pytest
from nbclient import NotebookClient

from tests.helpers import CHECKOUT

FOLDER = CHECKOUT / "notebooks"
REDUCED = {
    "quick_start": "",
    "estimators": "SAMPLES, CLIPS, EPSILONS, TEMPERATURES = 50, 1, [1, 10], [1, 2]\n"
    "NAMES = ['direct_mean', 'reinmax']",
    "training_with_each": "CLIPS, SEEDS, STEPS, NAMES = 10, 2, 4, ['direct']",
    "categorical_vae": "SEEDS, STEPS, NAMES = 2, 20, ['direct', 'reinmax']",
    "gaze_on_vjepa": "CLIPS, SEEDS, STEPS, CUES, MISLEADING = 10, 1, 3, ['hand'], [0.5]\n"
    "SETTINGS = {'input.size': 32, 'input.frames': 2}",
    "inside_glc": "CLIPS = 2",
}
every_notebook = pytest.mark.parametrize("name", [path.stem for path in FOLDER.glob("*.ipynb")])


def read(name):
    return nbformat.read(FOLDER / f"{name}.ipynb", 4)


def pictures(notebook):
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    return sum("image/png" in output.get("data", ()) for output in outputs)


def run(name, parameters, timeout=900):
    notebook = read(name)
    committed = pictures(notebook)
    (cell,) = (cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ()))
    cell.source += f"\n{parameters}"
    NotebookClient(notebook, timeout=timeout, resources={"metadata": {"path": FOLDER}}).execute()
    assert pictures(notebook) == committed


@every_notebook
def test_it_is_committed_with_its_outputs_and_no_ones_paths(name):
    notebook = read(name)
    counts = [cell.execution_count for cell in notebook.cells if cell.cell_type == "code"]
    assert counts == list(range(1, len(counts) + 1)) and pictures(notebook)
    assert not re.search(r'[ "]/(home|tmp|Users|work)/|"stderr"', nbformat.writes(notebook))


@pytest.mark.notebooks
@every_notebook
def test_it_runs_at_a_reduced_size(name):
    run(name, REDUCED[name])


@pytest.mark.acceptance
@every_notebook
def test_it_runs_whole(name):
    start = time.perf_counter()
    run(name, "", 7200 if name == "gaze_on_vjepa" else 900)
    print(f"{name} took {time.perf_counter() - start:.0f} s")
