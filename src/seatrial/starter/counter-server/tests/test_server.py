import json
import uuid
from urllib.request import Request, urlopen


def count(method, name):
    with urlopen(Request(f"http://127.0.0.1:8080/{name}", method=method), timeout=10) as response:
        return json.load(response)["count"]


def test_a_counter_starts_at_zero_and_goes_up():
    name = uuid.uuid4().hex
    assert [count(method, name) for method in ("GET", "POST", "POST", "GET")] == [0, 1, 2, 2]


def test_counters_are_separate():
    count("POST", uuid.uuid4().hex)
    assert count("GET", uuid.uuid4().hex) == 0
