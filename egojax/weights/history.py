"""What the weights in a PyTorch file were trained on."""

from __future__ import annotations

import re
from pathlib import Path

from egojax.models.weight_tables import WeightTable
from egojax.tasks.spec import TrainingData
from egojax.weights.torch_files import WeightFile

# By a file's published name, or by the dataset in the config that GLC's code saves with it. That
# code has the lists of only one split.
_RELEASED = {
    r"^(MViT_Egtea_ckpt|i3d_iga_best1_)|DATASET: .?egteagaze\b": ("egtea", "train_split1"),
    r"^MViT_Ego4d|DATASET: .?ego4dgaze\b": ("ego4d", "train"),
}


def published_split(dataset: str, split: str, known: bool = True) -> TrainingData:
    """Returns the history's entry for a split of a dataset as its authors published it."""
    footage = ("egtea/OP*",) if dataset == "gtea_gaze_plus" else (f"{dataset}/*",)
    return TrainingData(dataset, split, origin=dataset, footage=footage, known=known)


def history_of(
    path: Path, file: WeightFile, table: WeightTable, assumed: TrainingData | None
) -> tuple[TrainingData, ...]:
    """Returns what the file says, or what its authors say, or else an entry that is not `known`.

    Args:
        assumed: That entry, if the user has said which split the weights saw.
    """
    if file.history is not None:
        return file.history
    for pattern, split in _RELEASED.items():
        if re.search(pattern, f"{path.name}\n{file.config}", re.IGNORECASE):
            return (published_split(*split),)
    keys = set(table.rename(file.state))
    if table.is_starting_point(keys):
        if table.is_generic(keys):
            return ()
        assumed = None
    return (assumed or TrainingData("", "", origin=path.name, known=False),)
