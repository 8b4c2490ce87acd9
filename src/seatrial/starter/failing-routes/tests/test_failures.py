from pathlib import Path


def test_counts_and_order():
    rows = [line.split() for line in Path("/app/failures.txt").read_text().splitlines()]
    assert rows == [["3", "/tides"], ["2", "/berths"], ["1", "/buoys"], ["1", "/charts"]]
