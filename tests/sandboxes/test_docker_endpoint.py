"""Finding the engine, checked against the real `docker` command, and reaching it over TLS."""

import asyncio
import os
import shutil
import ssl
import subprocess

import pytest
import trustme
from support import need

from seatrial.errors import SandboxError
from seatrial.sandboxes import Providers, SandboxOptions, start_sandbox
from seatrial.sandboxes.docker.endpoint import find_endpoint
from seatrial.tasks import load_tasks


@pytest.fixture
def fresh_client(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("DOCKER_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))


def command(*arguments):
    need(shutil.which("docker"), "the docker command")
    return subprocess.check_output(["docker", *arguments], text=True).strip()


@pytest.mark.parametrize("current", ["default", "first"])
@pytest.mark.parametrize("context", [None, "default", "second"])
@pytest.mark.parametrize("host", [None, "unix:///from/variable"])
def test_the_engine_is_the_one_that_docker_would_use(
    fresh_client, monkeypatch, current, context, host
):
    for name in ("first", "second"):
        command("context", "create", name, "--docker", f"host=unix:///{name}")
    command("context", "use", current)
    for variable, value in {"DOCKER_CONTEXT": context, "DOCKER_HOST": host}.items():
        if value:
            monkeypatch.setenv(variable, value)
    assert find_endpoint().host == command("context", "inspect", "-f", "{{.Endpoints.docker.Host}}")


def test_an_unknown_context_is_named(fresh_client, monkeypatch):
    monkeypatch.setenv("DOCKER_CONTEXT", "absent")
    with pytest.raises(SandboxError, match="no Docker context 'absent'"):
        find_endpoint()


async def echo_through_the_current_endpoint():
    [task] = load_tasks("starter", include=["hello-file"])
    async with (
        Providers("docker", SandboxOptions()) as providers,
        start_sandbox(await providers.prepare(task), task.environment) as sandbox,
    ):
        return (await sandbox.exec("echo remote")).stdout


async def test_a_remote_engine_with_client_certificates(
    docker, fresh_client, tmp_path, monkeypatch
):
    authority = trustme.CA()
    client = authority.issue_cert("client.test")
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    client.cert_chain_pems[0].write_to_path(tmp_path / "cert.pem")
    client.private_key_pem.write_to_path(tmp_path / "key.pem")
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.verify_mode = ssl.CERT_REQUIRED
    authority.configure_trust(context)
    authority.issue_cert("127.0.0.1").configure_cert(context)

    async def relay(reader, writer):
        async def copy(source, target):
            try:
                while data := await source.read(65536):
                    target.write(data)
            finally:
                target.close()

        engine_reader, engine_writer = await docker._engine.endpoint.connect()
        both_ways = copy(reader, engine_writer), copy(engine_reader, writer)
        await asyncio.gather(*both_ways, return_exceptions=True)

    async with await asyncio.start_server(relay, "127.0.0.1", ssl=context) as server:
        monkeypatch.setenv("DOCKER_HOST", f"tcp://127.0.0.1:{server.sockets[0].getsockname()[1]}")
        monkeypatch.setenv("DOCKER_TLS_VERIFY", "1")
        assert await echo_through_the_current_endpoint() == "remote\n"


async def test_an_engine_over_ssh(docker, fresh_client, tmp_path, monkeypatch):
    """A script stands in for ssh: it checks the target, and runs the remote command here."""
    engine = docker._engine.endpoint.host
    check = '[ "$3" = ssh://me@far:2222 ] && shift 3'
    (tmp_path / "ssh").write_text(f'#!/bin/sh\n{check} && DOCKER_HOST={engine} exec "$@"')
    (tmp_path / "ssh").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("DOCKER_HOST", "ssh://me@far:2222")
    assert await echo_through_the_current_endpoint() == "remote\n"
