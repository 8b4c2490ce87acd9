"""Each page, in a real Chromium. With SEATRIAL_SCREENSHOTS=DIR, it leaves pictures there."""

import os
import re
import shutil
import subprocess
import threading

import pytest
from made_jobs import add_trajectory, make_job, viewing
from playwright.async_api import async_playwright, expect
from scripted_model import ScriptedModel, typing
from support import PASS, SEATRIAL, make_task, need, seatrial

MARKUP = "</script><img src=x onerror=alert(1)><!--"
expect.set_options(timeout=120_000)


@pytest.fixture
async def page():
    """It fails the test on a script's error, a dialog, or a request to anywhere else."""
    need(shutil.which("chromium"), "Chromium: run .ci/setup/chromium")
    faults, requests = [], []
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(
            executable_path=shutil.which("chromium"),
            args=["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"],
        )
        page = await browser.new_page(viewport={"width": 1280, "height": 800})
        page.set_default_timeout(120_000)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: faults.append(dialog))
        page.on("console", lambda said: "Policy" in said.text and faults.append(said.text))
        page.on("request", lambda request: requests.append(request.url))
        yield page
        await browser.close()
    ours = r"file:.*\.html|data:|http://127\.0\.0\.1:\d+/($|#|api/|static/|file\?)"
    assert not faults and all(re.match(ours, url) for url in requests), (faults, requests)


async def see(page, *texts, picture=None):
    for text in texts:
        await expect(page.locator("main")).to_contain_text(text)
    assert not await page.locator("main :is(img[src=x], script, iframe)").count()
    assert not re.search(r"\b(undefined|NaN)\b|\[object", await page.inner_text("main"))
    if picture and (folder := os.environ.get("SEATRIAL_SCREENSHOTS")):
        for scheme in ("dark", "light"):
            await page.emulate_media(color_scheme=scheme)
            await page.screenshot(path=f"{folder}/{picture}-{scheme}.png")


async def tab(page, name, *texts):
    await page.locator("nav.tabs").get_by_text(name).click()
    await expect(page.locator("nav.tabs [aria-current]")).to_have_text(name)
    await see(page, *texts, picture=name.lower())


async def test_jobs_grid_comparison_and_the_file_to_send(page, tmp_path):
    before = {"alpha": [1, 1], "beta": [0, 0], "gamma": [0.5, "suspect"], MARKUP: [1, 1]}
    after = {"alpha": [1, "error"], "beta": [1, 1], "gamma": [1, 0], MARKUP: [0, "timeout"]}
    shared = {"categories": ["build", MARKUP], "message": MARKUP, "agent": "bash"}
    old = make_job(tmp_path / "old", before, cost=0.02, model="small", **shared)
    new = make_job(tmp_path / "new #2", after, cost=0.9, model=MARKUP, cpus=8, **shared)
    add_trajectory(old / "alpha__1", 1000)
    with viewing(tmp_path) as address:
        await page.goto(address)
        await see(page, "50.0%", "4/8", "withheld", "changed resources: cpus 8", picture="jobs")
        cheap, dear = [
            await page.locator(f"g.job:has-text('{n}') circle").bounding_box()
            for n in ("old", "new")
        ]
        assert cheap["x"] < dear["x"] and cheap["y"] > dear["y"]
        await page.get_by_label("Any model").select_option("small")
        await expect(page.locator("tbody tr")).to_have_count(1)
        await page.get_by_label("Compare old").check()
        await page.get_by_label("Any model").select_option("")
        await page.get_by_label("Compare new").check()
        await page.get_by_text("Compare 2 jobs").click()
        comparison = ("From old to new #2", "+12.5%", "no clear difference", "limits differ: cpus")
        await see(page, *comparison, "Lower on 1 task", f"{MARKUP} flipped", picture="compare")

        await page.get_by_role("link", name="new #2").click()
        figures = ("Withheld", "7 of 8 trials scored", "Remedy: check the model's server", "$7.20")
        await see(page, *figures, "By category", "Time by phase", MARKUP, picture="job")
        await expect(page.locator(".task .cells")).to_have_text(["✕✕", "✓!", "✓✓", "✓✕"])
        await page.get_by_role("button", name="3 failed").click()
        await page.get_by_label("Search tasks").fill("GAM")
        await page.reload()  # The address holds the filters.
        await expect(page.locator(".task .name")).to_have_text(["gamma"])

        colours = []
        for change in (page.reload, page.get_by_text("Theme").click, page.reload):
            await change()
            colours.append(await page.evaluate("getComputedStyle(document.body).backgroundColor"))
        assert colours[0] != colours[1] == colours[2]

        await page.goto(f"{address}/#trial?job=old&trial=alpha__1&tab=Trajectory&turn=900")
        await expect(page.locator(".turn").nth(899)).to_be_in_viewport()
        await page.get_by_label("Search the turns").fill("file-777-3.txt")
        await expect(page.locator(".turn:not([hidden]) header button")).to_have_text(["#777"])
        await page.goto(f"{address}/#job?job=gone")
        await see(page, "No such job")

    (file := tmp_path / "report.html").write_text(seatrial("report", old, new, "--html").stdout)
    await page.goto(file.as_uri())
    await see(page, *comparison, MARKUP)
    await page.get_by_role("link", name="new #2").click()
    await see(page, *figures, MARKUP, picture="standalone")


async def test_a_real_job_from_its_start_to_each_trials_page(page, native, tmp_path):
    tasks, looked = tmp_path / "tasks", threading.Event()
    pytests = {
        "test": "pytest -rA /tests/test_it.py; echo $((!$?)) >/logs/verifier/reward.txt",
        "files": {"tests/test_it.py": f"def test_a(): pass\ndef test_b(): assert 0, '{MARKUP}'"},
    }
    keys = {
        "fails": f"echo '{MARKUP}' | tee /logs/artifacts/page.html; : </dev/tcp/blocked.test/80",
        "cheats": "printf '#!/bin/sh\\nexit 0\\n' >$(command -v pytest)",
        "steps": "true",
    }
    closed = 'network_mode = "allowlist"\nallowed_hosts = ["allowed.test"]'
    make_task(tasks / "fails", toml='[metadata]\ncategory = "web"', environment=closed, **pytests)
    make_task(tasks / "cheats", **pytests)
    make_task(tasks / "left-out")
    make_task(
        tasks / "sick", environment='[environment.healthcheck]\ncommand = "false"\nretries = 1'
    )
    for task in ("fails", "cheats"):
        (tasks / task / "instruction.md").write_text(f"Task {task}: {MARKUP}")
    steps = {f"steps/{step}/instruction.md": f"Task steps: {step}" for step in ("one", "two")}
    make_task(tasks / "steps", toml='[[steps]]\nname = "one"\n[[steps]]\nname = "two"', files=steps)

    def answer(request):
        task, is_first = re.search(r"Task (\w+):", request.text)[1], len(request.messages) == 1
        if task == "fails" and not is_first:
            looked.wait(300)
        typed = [f"{keys[task]}\n"] * is_first
        return typing(*typed, done=not is_first, analysis=MARKUP, plan="Go on.")

    (jobs := tmp_path / "jobs").mkdir()
    with ScriptedModel(then=answer) as model, viewing(jobs) as address:
        await page.goto(address)
        await see(page, "No jobs here yet")
        command = [*SEATRIAL, "run", tasks, "terminus-2", "m", "--model-base-url", model.url]
        command += ["-o", jobs, "--job-name", "real", "-x", "left-out", "--save-snapshots"]
        with subprocess.Popen([*command, "--env", "native", "--max-retries", "0", "-n", "4"]):
            try:
                await page.get_by_role("link", name="real").click()
                await see(
                    page, "subset: 4 of 5 tasks", "healthcheck_failed", "1 passed", picture="live"
                )
                await page.get_by_label("fails__1: running").click()
                await tab(page, "Terminal", "no verdict yet", "blocked.test")
            finally:
                looked.set()
        await see(page, "failed · reward 0")  # With no reload.

        await tab(page, "Summary", f"Task fails: {MARKUP}", "1 failed test", "Timeline")
        await tab(
            page, "Trajectory", "4 turns", f"Analysis {MARKUP}", "bash_command", f"echo '{MARKUP}'"
        )
        await tab(page, "Terminal", "blocked.test")
        await page.get_by_label("Position").fill("0")
        await expect(page.locator(".terminal")).not_to_contain_text("blocked.test")
        await page.get_by_role("button", name="Play").click()
        await see(page, "blocked.test")
        await tab(page, "Verifier", f"AssertionError: {MARKUP}")
        await expect(page.locator(".test code")).to_have_text([re.compile(f"_{n}$") for n in "ba"])
        await tab(page, "Network", "blockedblocked.test")
        await tab(page, "Files", "result.json")
        await tab(page, "Artifacts", "manifest.json")
        await page.get_by_role("button", name="page.html").click()
        await see(page, MARKUP)
        async with page.expect_download() as download:
            await page.get_by_text("Download").click()
        assert (await download.value).suggested_filename == "page.html"

        trial = f"{address}/#trial?job=real&trial="
        await page.goto(f"{trial}cheats__1")
        await see(page, "Evidence of tampering", "bin/pytest", picture="suspect")
        await page.goto(f"{trial}sick__1")
        await see(page, "Remedy: look inside with `seatrial shell`", picture="error")
        await page.goto(f"{trial}steps__1")
        await see(page, "Task steps: two", "one: verifier", picture="steps")
        await page.locator("nav.steps").get_by_text("one").click()
        await see(page, "Task steps: one")
        (tasks / "fails/tests/test.sh").write_text(PASS)
        await page.goto(f"{trial}fails__1")
        seatrial("regrade", jobs / "real", "-t", "fails")
        await see(page, "passed · reward 1", "Earlier verdicts", "earlier/1")
