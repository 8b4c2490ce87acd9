"""What the viewer refuses."""

import json
import os
import shutil
import socket
from http.client import HTTPConnection
from urllib.parse import urlencode, urlsplit

import pytest
from made_jobs import make_job, viewing
from support import seatrial, write_files

from seatrial.errors import UsageError
from seatrial.jobs.durable import sole_writer
from seatrial.viewer.folder import Folder
from seatrial.viewer.library import Library
from seatrial.viewer.replay import replay
from seatrial.viewer.trials import describe_trial


def get(address, route, host=None, **values):
    connection = HTTPConnection(urlsplit(address).netloc)
    connection.request(
        "GET", f"{route}?{urlencode(values)}", headers={"Host": host} if host else {}
    )
    with connection.getresponse() as response:
        return response.status, response.read().decode(), response.headers


def test_nothing_outside_the_folder_and_no_page_but_its_own(tmp_path):
    outside = make_job(tmp_path / "outside", {"hidden": [1]}, model="hidden")
    (secret := outside / "secret.txt").write_text("hidden")
    job = make_job(tmp_path / "jobs/job", {"a": [0], "b": [1]})
    (artifacts := job / "a__1/artifacts").mkdir()
    for name in ("page.html", "picture.svg", "page.png"):
        (artifacts / name).write_text("<script>alert(1)</script>")
    (artifacts / "long").write_text("first" + "." * 2_000_000 + "last")
    (artifacts / os.fsdecode(b"not-utf-8-\xff")).touch()
    os.mkfifo(artifacts / "pipe")
    (job / "b__1/result.json").unlink()
    links = {
        "job/a__1/artifacts/link": secret,
        "job/a__1/artifacts/folder": outside,
        "job/a__1/network.json": outside / "result.json",
        "job/b__1/result.json": outside / "hidden__1/result.json",
        "job/c__1": outside / "hidden__1",
        "job/.running": outside,
        "linked": outside,
    }
    for name, target in links.items():
        (job.parent / name).symlink_to(target)
    (shutil.copytree(outside, job.parent / "damaged") / "result.json").write_text("[")

    with viewing(job.parent) as address:
        assert address.startswith("http://127.0.0.1:")
        for host in ("viewer.test", "localhost.viewer.test", "127.0.0.1.viewer.test:80"):
            for route in ("/", "/api/jobs", "/static/app.js"):
                assert get(address, route, host)[0] == 403
        status, _, headers = get(address, "/", "localhost:9000")
        assert status == 200 and "script-src 'self';" in headers["Content-Security-Policy"]

        paths = [f"job/a__1/artifacts/{n}" for n in ("link", "folder/secret.txt", "pipe", "\0", "")]
        paths += ["../outside/secret.txt", "job/../../outside/secret.txt", "linked/secret.txt"]
        for route in ("/file", "/api/text", "/api/trajectory", "/api/replay"):
            for path in (*paths, str(secret)):
                status, body, _ = get(address, route, path=path)
                assert status in (404, 422) and "hidden" not in body, (route, path)
        for name in ("linked", "../outside", "..", str(outside)):
            assert get(address, "/api/job", job=name)[0] == 404
        for name in ("c__1", "../../outside", "../linked"):
            assert get(address, "/api/trial", job="job", trial=name)[0] == 404
        assert get(address, "/static/../server.py")[0] in (403, 404)
        assert get(address, "/api/compare")[0] == 400

        listing, whole, trial = (
            get(address, f"/api/{question}", job="job", trial="a__1")[1]
            for question in ("jobs", "job", "trial")
        )
        assert "hidden" not in listing + whole + trial and json.loads(trial)["network"] == {}
        assert [each["name"] for each in json.loads(listing)["jobs"]] == ["job"]
        assert "damaged/result.json" in json.loads(listing)["problems"][0]
        assert {"path": "artifacts/link", "size": None} in json.loads(trial)["files"]
        text = json.loads(get(address, "/api/text", path="job/a__1/artifacts/long")[1])
        assert text.startswith("first") and "left out" in text and text.endswith("last")

        for name in ("page.html", "picture.svg", "page.png"):
            status, body, headers = get(address, "/file", path=f"job/a__1/artifacts/{name}")
            assert (status, body) == (200, "<script>alert(1)</script>")
            assert headers["Content-Type"] in ("application/octet-stream", "image/png")
            assert headers["Content-Disposition"].startswith("attachment")
            assert headers["Content-Security-Policy"].startswith("sandbox")
            assert headers["X-Content-Type-Options"] == "nosniff"


def test_given_one_job_it_serves_none_of_its_neighbours(tmp_path):
    make_job(tmp_path / "other", {"a": [1]})
    with viewing(make_job(tmp_path / "job", {"a": [1]})) as address:
        assert [job["name"] for job in json.loads(get(address, "/api/jobs")[1])["jobs"]] == ["job"]
        assert get(address, "/file", path="job/result.json")[0] == 200
        assert get(address, "/file", path="other/result.json")[0] == 404


def test_ctrf_results_and_a_killed_jobs_trials(tmp_path):
    job = make_job(tmp_path / "job", {"a": [0]})
    tests = [{"name": status, "status": status} for status in ("passed", "skipped", "failed")]
    ctrf = json.dumps({"results": {"tests": tests}})
    write_files(job, {"a__1/verifier/ctrf.json": ctrf, ".running/a__2/retries/1/usage.json": "{}"})
    library = Library(folder := Folder(tmp_path))
    report = library.report("job")
    [step] = describe_trial(folder, report, "a__1")["steps"]
    assert [test.name for test in step["tests"]] == ["failed", "skipped", "passed"]
    with sole_writer(job):
        assert library.whole(report)["running"] == ["a__2"]
    assert library.whole(report)["running"] == []


def test_bad_usage_names_the_remedy(tmp_path):
    done = seatrial("view", tmp_path / "none")
    assert done.returncode == 2 and "there is no folder" in done.stderr
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = seatrial("view", tmp_path, "--port", taken.getsockname()[1])
    assert done.returncode == 2 and "choose another --port" in done.stderr


def test_a_replay_is_plain_rows():
    events = [[0, "o", "a\x1b]0;title\x07\x1b[31mb\r\n"], [1, "i", "x"], [2, "o", "\x1b[Hc"]]
    cast = "\n".join(map(json.dumps, [{"width": 10**9, "height": 2}, *events])) + '\n[3, "o", "'
    assert replay(cast.encode())["frames"] == [(0, {0: "ab"}), (2, {0: "cb"})]


def test_a_replay_passes_over_what_python_cannot_read():
    deep, endless = b"[" * 100_000, b'[1%s, "o", "a"]' % (b"0" * 400)
    cast = b"\n".join([b'{"width": 9, "height": 1}', deep, endless, b'[0, "o", "b"]'])
    assert replay(cast)["frames"] == [(0, {0: "b"})]
    with pytest.raises(UsageError, match="not an asciicast"):
        replay(deep)
