"""A task's Compose file, with ready images in place of its builds."""

from collections.abc import Mapping
from pathlib import Path

import yaml


def with_images(file: Path, references: Mapping[str, str]) -> str:
    """From the file as written: the merged model would hold the values of the host's variables."""
    document = yaml.compose(file.read_bytes()) or _table()
    services = _child(document, "services")
    written = {key.value for key, _ in services.value}
    for name in sorted(references.keys() & {"main", *written}):
        service = _child(services, name)
        service.value = [pair for pair in service.value if pair[0].value not in ("build", "image")]
        service.value.insert(0, (_text("image"), _text(references[name])))
    return str(yaml.serialize(document))


def _child(table: yaml.Node, name: str) -> yaml.Node:
    """A copy of its own, since the file may have shared it through an anchor."""
    old = next((value for key, value in table.value if key.value == name), None)
    child = _table(*(old.value if isinstance(old, yaml.MappingNode) else []))
    table.value = [
        (key, child if value is old and key.value == name else value) for key, value in table.value
    ]
    table.value += [] if old else [(_text(name), child)]
    return child


def _table(*pairs: tuple[yaml.Node, yaml.Node]) -> yaml.Node:
    return yaml.MappingNode("tag:yaml.org,2002:map", list(pairs))


def _text(value: str) -> yaml.Node:
    return yaml.ScalarNode("tag:yaml.org,2002:str", value)
