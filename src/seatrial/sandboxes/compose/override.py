"""The user's Compose override, which serves every task of a job."""

from collections.abc import Collection
from pathlib import Path

import yaml

from seatrial.errors import UsageError


def read_override(path: Path, services: Collection[str]) -> str | None:
    """Its text without the services that a task lacks, or None if that leaves none."""
    try:
        document = yaml.compose(path.read_bytes())  # As nodes, to keep tags such as `!override`.
    except (OSError, yaml.YAMLError) as error:
        raise UsageError(f"cannot read the Compose override {path}: {error}") from None
    for key, table in document.value if isinstance(document, yaml.MappingNode) else []:
        if document and key.value == "services" and isinstance(table, yaml.MappingNode):
            table.value = [pair for pair in table.value if pair[0].value in services]
            return yaml.serialize(document) if table.value else None
    raise UsageError(f"the Compose override {path} has no `services`")
