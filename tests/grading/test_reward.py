import math
import random

import pytest

from seatrial.grading.reward import read_reward


def read(json=None, text=None):
    files = {"reward.json": json, "reward.txt": text}
    return read_reward({name: content for name, content in files.items() if content is not None})


@pytest.mark.parametrize(
    ("json", "value", "passes", "metrics"),
    [
        ("1", 1, True, {}),
        ("0.5", 0.5, False, {}),
        ("2", 2, False, {}),
        ("-1", -1, False, {}),
        ("0.9999999999", 0.9999999999, False, {}),
        ('{"reward": 1.0, "speed": 0.2}', 1, True, {"speed": 0.2}),
        ('{"reward": 0, "speed": 1}', 0, False, {"speed": 1}),
        ('{"a": 1, "b": 1}', 1, True, {}),
        ('{"a": 1, "b": 0}', 0.5, False, {}),
        ('{"a": 2, "b": 0}', 1, False, {}),
        ('{"a": 1e308, "b": 1e308}', 1e308, False, {}),
        ('{"reward": true}', 1, True, {}),
    ],
)
def test_json_comes_first(json, value, passes, metrics):
    reward, problems = read(json, "0.25")
    assert (reward.value, reward.passes, reward.metrics, problems) == (value, passes, metrics, [])


@pytest.mark.parametrize(
    "json",
    [
        *('"1"', "NaN", "Infinity", "-Infinity", "1e999", "9" * 400, "{}", "", "null", "[1]", "{"),
        *('{"reward": "1"}', '{"reward": 1, "x": NaN}', '{"reward": {"a": 1}}'),
        pytest.param("[" * 100_000, id="deep"),
    ],
)
def test_invalid_json_counts_as_absent(json):
    reward, [problem] = read(json, "0.25")
    assert reward.value == 0.25 and problem.startswith("reward.json: ")
    assert read(json)[0] is None


@pytest.mark.parametrize(
    ("text", "value"), [("1\n", 1), (" 1.0\r\n", 1), ("1e0", 1), ("0.3", 0.3), ("", 0), ("\n", 0)]
)
def test_text_is_a_float_and_empty_is_zero(text, value):
    reward, _ = read(text=text)
    assert (reward.value, reward.passes, reward.written) == (value, value == 1, {"reward": value})


@pytest.mark.parametrize("text", ["nan", "inf", "pass", "1\n1", "1,0", "1\0"])
def test_other_text_is_no_reward(text):
    reward, [problem] = read(text=text)
    assert reward is None and problem.startswith("reward.txt: ")


def test_any_text_gives_a_finite_reward_or_none():
    pieces = [
        '{"reward":',
        '{"a":',
        ',"\\ud800":',
        "1",
        "0",
        "-",
        "e999",
        ".5",
        "}",
        "NaN",
        '"',
        "[",
    ]
    chance = random.Random(7)
    texts = ["".join(chance.choices(pieces, k=chance.randrange(6))) for _ in range(5000)]
    rewards = [reward for text in texts if (reward := read(text, text)[0])]
    assert len(rewards) > 100
    assert all(math.isfinite(each.value) and each.passes <= (each.value == 1) for each in rewards)
