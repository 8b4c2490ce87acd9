"""Local git repositories, and a loopback stand-in for the Hub, the legacy registry and a forge."""

import hashlib
import io
import json
import os
import shutil
import subprocess
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

import pytest
from task_folders import DEFAULT_FILES, write_task

from seatrial.errors import UsageError
from seatrial.tasks import resolve_dataset


def needs(program):
    missing = not shutil.which(program) and not os.environ.get("CI")
    return pytest.mark.skipif(missing, reason=f"{program} is not installed")


def git(folder, *arguments):
    env = {name: text for name, text in os.environ.items() if not name.startswith("GIT_")}
    env |= {"GIT_CONFIG_GLOBAL": os.devnull}
    command = ["git", "-c", "user.name=T", "-c", "user.email=t@example.com", *arguments]
    done = subprocess.run(command, cwd=folder, env=env, check=True, capture_output=True, text=True)
    return done.stdout.strip()


def commit(folder, *tasks, toml=""):
    """Commit `folder`, with these tasks added, and return the commit."""
    folder.mkdir(parents=True, exist_ok=True)
    for path in tasks:
        write_task(folder / path, toml)
    git(folder, "init", "--initial-branch=main")
    git(folder, "config", "uploadpack.allowFilter", "true")
    git(folder, "add", ".")
    git(folder, "commit", "--allow-empty", "-m", "Add tasks")
    return git(folder, "rev-parse", "HEAD")


def sha256(text):
    return hashlib.sha256(text.encode()).hexdigest()


def archive(files, *extra_entries):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as tar:
        for name, text in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(text), 0o755 if name.endswith(".sh") else 0o644
            tar.addfile(entry, io.BytesIO(text.encode()))
        for entry in extra_entries:
            tar.addfile(entry)
    return packed.getvalue()


class StandIn(ThreadingHTTPServer):
    def __init__(self, repositories, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self.server_port}"
        self.repositories, self.login = repositories, None
        self.tasks, self.datasets, self.archives, self.registry = [], [], {}, []
        self.requests, self.faults = [], []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self):
        self.shutdown()
        self.server_close()

    def publish_task(self, package, files=None):
        files = {"task.toml": "", **DEFAULT_FILES, "instruction.md": package, **(files or {})}
        digest = sha256("".join(f"{name}\0{sha256(files[name])}\n" for name in sorted(files)))
        path = f"packages/{package}/{digest}/dist.tar.gz"
        self.archives[path] = archive(files)
        return self._add(self.tasks, package, digest, archive_path=path)

    def publish_dataset(self, package, tasks, files=(), **fields):
        content = ",".join(sorted(task["content_hash"] for task in tasks))
        if files:
            content += ";" + ",".join(f"{name}:{sha256(name)}" for name in sorted(files))
        fields |= {"tasks": tasks, "files": files}
        return self._add(self.datasets, package, sha256(content), **fields)

    def _add(self, versions, package, digest, **fields):
        org, name = package.split("/")
        owner = {"name": name, "org": {"name": org}}
        revision = 1 + sum(version["package"] == owner for version in versions)
        row = {"id": str(len(versions)), "package": owner, "content_hash": digest}
        versions.append(row | {"revision": revision, "tag": "latest"} | fields)
        return versions[-1]

    def _versions(self, versions, org, name):
        return [
            row for row in versions[::-1] if row["package"] == {"name": name, "org": {"name": org}}
        ]

    def call(self, function, body):
        if function == "get_dataset":
            wanted = body["p_name"], body["p_version"]
            return next(row for row in self.registry if (row["name"], row["version"]) == wanted)
        assert function == "resolve_task_version"
        for row in self._versions(self.tasks, body["p_org"], body["p_name"]):
            if body["p_ref"] in (row["tag"], str(row["revision"]), f"sha256:{row['content_hash']}"):
                return row
        return None

    def rows(self, table, query):
        equal = {key: text[3:] for key, text in query.items() if text.startswith("eq.")}
        if table == "dataset":
            return [{"name": row["name"], "version": row["version"]} for row in self.registry]
        if table == "dataset_version_task":
            tasks = self.datasets[int(equal["dataset_version_id"])]["tasks"]
            return [
                {"task_version_id": str(n), "task_version": task} for n, task in enumerate(tasks)
            ]
        if table == "dataset_version_file":
            names = self.datasets[int(equal["dataset_version_id"])]["files"]
            return [{"path": n, "storage_path": n, "content_hash": sha256(n)} for n in names]
        assert equal.pop("package.type") == "dataset"
        rows = self._versions(
            self.datasets, equal.pop("package.org.name"), equal.pop("package.name")
        )
        ((column, value),) = equal.items()
        assert (column == "tag") == (table == "dataset_version_tag")
        rows = [row for row in rows if str(row[column]) == value][:1]
        if column == "tag":
            return [{"dataset_version": row, "package": row["package"]} for row in rows]
        return rows


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, url = self.server, urlsplit(self.path)
        path, query = unquote(url.path), dict(parse_qsl(url.query))
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        server.requests.append(path)
        if server.faults:
            return self.reply(*server.faults.pop(0))
        if server.login and self.headers["Authorization"] != server.login:
            return self.reply(401, b"", {"WWW-Authenticate": "Basic"})
        if "/info/lfs/" in path:
            return self.serve_lfs(path, body)
        if path.startswith("/git/"):
            return self.serve_git(path.removeprefix("/git"), url.query, body)
        if path == "/registry.json":
            return self.reply(200, server.registry)
        if self.headers["Authorization"] != f"Bearer {self.headers['apikey']}":
            return self.reply(401, b"")
        if packed := server.archives.get(path.removeprefix("/storage/v1/object/packages/")):
            return self.reply(200, packed)
        if path.startswith("/rest/v1/rpc/"):
            return self.reply(200, server.call(path.split("/")[-1], json.loads(body)))
        if path.startswith("/rest/v1/dataset") and self.command == "GET":
            rows = server.rows(path.split("/")[-1], query)[int(query.get("offset", 0)) :]
            return self.reply(200, rows[: int(query.get("limit", 1000))])
        return self.reply(404, b"")

    do_POST = do_GET

    def serve_lfs(self, path, body):
        base, _, name = path.rpartition("/")
        if name != "batch":
            return self.reply(200, next(self.server.repositories.rglob(name)).read_bytes())
        objects = json.loads(body)["objects"]
        for item in objects:
            item["actions"] = {"download": {"href": f"{self.server.url}{base}/{item['oid']}"}}
        return self.reply(200, {"objects": objects}, {"Content-Type": "application/json"})

    def serve_git(self, path, query, body):
        env = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(self.server.repositories),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "REQUEST_METHOD": self.command,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
        }
        output = subprocess.run(["git", "http-backend"], input=body, env=env, capture_output=True)
        head, _, content = output.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ") for line in head.decode().splitlines())
        self.reply(int(headers.pop("Status", "200")[:3]), content, headers)

    def reply(self, status, content, headers=None):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


class World:
    """A cache and a working folder, with every default address turned to a local one."""

    def __init__(self, root, monkeypatch):
        self.root, self.cache, self.forge = root, root / "cache", root / "forge"
        self.server, self.notices = StandIn(self.forge), []
        self.git_config = root / "gitconfig"
        self.git_config.write_text(
            f'[url "file://{self.forge}/"]\ninsteadOf = https://github.com/\n'
        )
        monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(self.git_config))
        monkeypatch.setenv("HARBOR_SUPABASE_URL", self.server.url)
        monkeypatch.setenv("SEATRIAL_CACHE_DIR", str(self.cache))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr("seatrial.tasks.remote.web.RETRY_PAUSES", (0, 0))
        (root / "here").mkdir()
        monkeypatch.chdir(root / "here")

    def resolve(self, reference, **options):
        self.notices.clear()
        return resolve_dataset(
            reference, cache_dir=self.cache, notify=self.notices.append, **options
        )

    def ids(self, reference, **options):
        return list(self.resolve(reference, **options).folders)

    def refusal(self, reference, **options):
        with pytest.raises(UsageError) as caught:
            self.resolve(reference, **options)
        return str(caught.value)

    def cached_text(self):
        paths = list(self.cache.rglob("*"))
        return f"{paths} {[path.read_bytes() for path in paths if path.is_file()]}"
