import json
from pathlib import Path


def test_weights():
    weights = json.loads(Path("/app/cargo.json").read_text())
    assert weights == {"C-01": 135, "C-02": 1500, "C-04": 40, "C-05": 250}
