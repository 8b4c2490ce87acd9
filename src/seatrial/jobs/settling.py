"""From the values that a caller gives, and all that stands behind them, to settings and tasks."""

import os
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from seatrial.errors import UsageError
from seatrial.jobs.overrides import parse_network
from seatrial.jobs.params import reject_unknown, translate_params
from seatrial.jobs.selection import Selection, find_dataset, select_tasks
from seatrial.jobs.settings import Settings, convert, make_settings
from seatrial.tasks.source import read_limited

_NO_DATASET = "name a dataset, such as starter or a folder of tasks"
_VARIABLES = {"registry_mirror": "SEATRIAL_REGISTRY_MIRROR", "ca_bundle": "SEATRIAL_CA_BUNDLE"}


def settings_from(given: Mapping[str, Any], inherited: Mapping[str, Any] | None = None) -> Settings:
    """What is given wins over its `config`, that over `inherited` and the variables."""
    given = {k: os.fspath(v) if isinstance(v, os.PathLike) else v for k, v in given.items()}
    values = {key: os.environ[name] for key, name in _VARIABLES.items() if os.environ.get(name)}
    if (config := given.pop("config", None)) is not None:
        values |= _read_config(Path(config).expanduser())
    values |= translate_params(given)
    reject_unknown("the settings", values, Settings.__struct_fields__)
    if "dataset" not in values:
        raise UsageError(_NO_DATASET)
    settings = make_settings({**(inherited or {}), **values})
    parse_network(settings.network)  # A slip must show before a long download.
    return settings


def settle(given: Mapping[str, Any], notify: Callable[[str], None]) -> tuple[Settings, Selection]:
    """It blocks, and may download. A Harbor job config, as the dataset, has settings too."""
    settings = settings_from(given)
    if not (settings.dataset or settings.dataset_path):  # As from a variable that is not set.
        raise UsageError(_NO_DATASET)
    dataset = find_dataset(settings, notify)
    inherited = dict(dataset.settings)
    if settings.agent in ("oracle", "nop"):
        inherited.pop("model", None)
    settings = settings_from(given, inherited)
    return settings, select_tasks(settings, dataset, notify)


def _read_config(path: Path) -> dict[str, Any]:
    try:
        table = tomllib.loads(read_limited(path))
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UsageError(f"cannot read {path}: not UTF-8 text; save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"cannot read {path} as TOML: {error}") from None
    values = translate_params({key.replace("-", "_"): value for key, value in table.items()})
    reject_unknown(str(path), values, Settings.__struct_fields__)
    convert({"dataset": "", **values}, f"{path}: ")  # Here, a wrong value can name its file.
    return values
