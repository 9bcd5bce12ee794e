"""Models on the Hugging Face Hub, and folders in its layout."""

from __future__ import annotations

import dataclasses
import json
import re
from pathlib import Path
from typing import Any

from tqdm import tqdm

from egojax.errors import UserError, first_line
from egojax.models.registry import ENCODERS, HEADS
from egojax.tasks.spec import ModelSpec, Preprocessing
from egojax.weights.storage import SPEC_FILE

SCHEME = "hf://"
CONFIG_FILE, WEIGHTS_FILE = "config.json", "model.safetensors"
_NAME = re.compile(r"hf://([\w.-]+/[\w.-]+)(?:@([\w./-]+))?")


def is_on_hub(source: object) -> bool:
    """Tells whether this is a Hub name, even one that `Path` has taken a slash from."""
    return str(source).startswith("hf:/")


def download(source: object) -> Path:
    """Returns the cached folder of `hf://ORG/NAME[@REVISION]`, after fetching what it lacks."""
    import huggingface_hub
    from huggingface_hub import constants, errors

    # Some mirrors ask for a timeout of years, which overflows in the client's HTTP library.
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, 86_400)
    name = re.sub("^hf:/+", SCHEME, str(source))
    if not (match := _NAME.fullmatch(name)):
        raise UserError(f"{name}: give hf://ORG/NAME, or hf://ORG/NAME@REVISION")
    repo, revision = match.groups()

    def fetch(file: str, revision: str | None) -> Path:
        # The library's own bar hides itself unless it has a terminal.
        bar: Any = tqdm if file == WEIGHTS_FILE else None
        return Path(huggingface_hub.hf_hub_download(repo, file, revision=revision, tqdm_class=bar))

    try:
        try:
            folder = fetch(CONFIG_FILE, revision).parent
        except errors.EntryNotFoundError as error:
            # With no config it may be an export. Without a network, only a cached one can be.
            offline = isinstance(error, errors.LocalEntryNotFoundError)
            spec = huggingface_hub.try_to_load_from_cache(repo, SPEC_FILE, revision=revision)
            if offline and not isinstance(spec, str):
                raise
            folder = (Path(str(spec)) if offline else fetch(SPEC_FILE, revision)).parents[1]
            if not offline:
                weights = "variables/*"
                huggingface_hub.snapshot_download(
                    repo, revision=folder.name, allow_patterns=weights, tqdm_class=tqdm
                )
            return folder
        read_spec(folder, name)  # A model that egojax lacks is refused before its download.
        return fetch(WEIGHTS_FILE, folder.name).parent
    except errors.RevisionNotFoundError:
        raise UserError(f"{name}: the Hub has no such revision; check what follows the @") from None
    except errors.RemoteEntryNotFoundError:
        raise UserError(
            f"{name}: the Hub has neither {CONFIG_FILE} and {WEIGHTS_FILE} nor an egojax export "
            "under this name; check its spelling"
        ) from None
    except UserError:
        raise
    except Exception as error:  # The client passes on the errors of its HTTP library.
        status = getattr(getattr(error.__cause__ or error, "response", None), "status_code", None)
        if status in (401, 403, 404) or isinstance(
            error, errors.RepositoryNotFoundError | errors.HFValidationError
        ):
            raise UserError(
                f"{name}: the Hub has no such model that you may read; check its spelling, "
                "or if it is private or gated, log in with `hf auth login`"
            ) from None
        raise UserError(
            f"{name}: is not in the cache, and could not be downloaded ({_cause(error)}); try "
            f"again, or put {CONFIG_FILE} and {WEIGHTS_FILE} from https://huggingface.co/{repo}"
            f"/tree/{revision or 'main'} in a folder, and give that folder as MODEL or as --init"
        ) from None


def _cause(error: Exception) -> str:
    return first_line(error.__cause__ or error).split(". ")[0]


def has_hub_layout(folder: Path) -> bool:
    """Tells whether the folder holds weights as the Hub keeps them."""
    return (folder / CONFIG_FILE).is_file() and (folder / WEIGHTS_FILE).exists()


def read_spec(folder: Path, name: object = None) -> ModelSpec:
    """Returns the model that the folder's `config.json` describes."""
    try:
        config = json.loads((folder / CONFIG_FILE).read_bytes())
        kind = config["model_type"]
        for key, encoder in ENCODERS.items():
            if kind in encoder.hub_types:
                settings = {"encoder": {"name": key, **encoder.settings_from_hub(config)}}
                how = Preprocessing(**encoder.input_from_hub(config), **encoder.pixel_settings())
                return _with_classifier(ModelSpec("composed", settings, how), config)
        known = [each for encoder in ENCODERS.values() for each in encoder.hub_types]
        cause = f"it is a {kind!r} model, and egojax reads {', '.join(known)}"
    except (ValueError, LookupError, TypeError) as error:
        cause = f"{type(error).__name__}: {first_line(error)}"
    raise UserError(f"{name or folder / CONFIG_FILE}: egojax cannot build this model ({cause})")


def _with_classifier(spec: ModelSpec, config: dict[str, Any]) -> ModelSpec:
    for key, head in HEADS.items():
        if set(getattr(head, "hub_types", ())) & set(config.get("architectures") or ()):
            names = config["id2label"]
            settings = {
                **spec.settings,
                "action_head": {"name": key, **head.settings_from_hub(config)},
            }
            classes = tuple(str(names[str(number)]) for number in range(len(names)))
            return dataclasses.replace(spec, settings=settings, classes=classes)
    return spec
