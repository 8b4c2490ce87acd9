import itertools
import os
import signal
from contextlib import AsyncExitStack
from urllib.request import build_opener, install_opener

import platformdirs
import pytest
from support import BASE, CLOUD_PARAMS, FinishedJob, arguments_for, make_task, need, seatrial

from seatrial.errors import UsageError
from seatrial.sandboxes import PROVIDER_NAMES, Providers, SandboxOptions, start_sandbox
from seatrial.sandboxes.cloud.options import CLOUD_NAMES, Budget, CloudOptions
from seatrial.tasks import load_tasks

# Kept between runs, since assembling the base image is slow; and apart from the user's own.
os.environ["SEATRIAL_CACHE_DIR"] = os.environ.get(
    "SEATRIAL_TEST_CACHE_DIR", platformdirs.user_cache_dir("seatrial-tests")
)
os.environ["HARBOR_SUPABASE_URL"] = "http://127.0.0.1:1"  # No test may ask the real Hub.
for variable in ("DAYTONA_V2_API_URL", "DAYTONA_V0_API_URL", "PRIME_API_BASE_URL"):
    os.environ[variable] = "http://127.0.0.1:1"  # Nor a real cloud.
for variable in ("SEATRIAL_REGISTRY_MIRROR", "SEATRIAL_CA_BUNDLE"):
    os.environ.pop(variable, None)
install_opener(build_opener())  # Or `urlopen` would keep the proxies of the first test to call it.
# A shell's background job ignores Ctrl-C, and so would the programs that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
async def open_provider(tmp_path_factory):
    """Gives a provider by name, with the base image ready."""
    folder = make_task(tmp_path_factory.mktemp("probe") / "task", environment="memory_mb = 256")
    [task] = load_tasks(folder)
    async with AsyncExitStack() as stack:
        opened = {
            name: await stack.enter_async_context(Providers(name, SandboxOptions()))
            for name in PROVIDER_NAMES
        }

        async def open_clouds():
            from stand_in_clouds import running_clouds

            await get("docker")
            clouds = stack.enter_context(running_clouds(tmp_path_factory.mktemp("clouds")))
            os.environ.update({k: v for k, v in clouds.env.items() if k != "DOCKER_HOST"})
            budget = Budget(**CLOUD_PARAMS["resources"])
            options = SandboxOptions(cloud=CloudOptions(budget, budget, helper_image=BASE))
            for name in CLOUD_NAMES:
                opened[name] = await stack.enter_async_context(Providers(name, options))

        async def get(name):
            if name not in opened:
                await open_clouds()
            try:
                return await opened[name].prepare(task)
            except UsageError as reason:
                need(False, str(reason).strip())

        yield get


@pytest.fixture(params=os.environ.get("SEATRIAL_TEST_PROVIDERS", "native,docker").split(","))
async def provider(request, open_provider):
    """Podman is left out unless asked for, which would double the time. It has tests of its own."""
    return await open_provider(request.param)


@pytest.fixture
async def native(open_provider):
    return await open_provider("native")


@pytest.fixture
async def docker(open_provider):
    return await open_provider("docker")


@pytest.fixture
async def podman(open_provider):
    return await open_provider("podman")


@pytest.fixture
async def start(tmp_path):
    """Starts a sandbox for a task made from `make_task`'s arguments."""
    numbers = itertools.count()
    async with AsyncExitStack() as stack:

        async def start(provider, **details):
            [task] = load_tasks(make_task(tmp_path / f"task-{next(numbers)}", **details))
            return await stack.enter_async_context(start_sandbox(provider, task.environment))

        yield start


@pytest.fixture
async def sandbox(provider, start):
    return await start(provider)


@pytest.fixture
def run(tmp_path):
    """Runs `seatrial run` to its end. An error is not retried, unless the test asks for it."""
    numbers = itertools.count()

    def run(dataset, *arguments, on=None, **options):
        path = tmp_path / "jobs" / f"job-{next(numbers)}"
        settings = ["-o", path.parent, "--job-name", path.name, "--max-retries", 0]
        settings += arguments_for(on) if on else []
        done = seatrial("run", *settings, dataset, *arguments, **options)
        return FinishedJob(path, done.returncode, done.stdout, done.stderr)

    return run
