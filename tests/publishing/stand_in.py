"""A small Hub on 127.0.0.1, for the real `huggingface_hub` client to talk to."""

import base64
import json
import re
import socket
import threading
from dataclasses import dataclass, field
from fnmatch import fnmatch
from hashlib import sha1, sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import unquote, urlsplit

from huggingface_hub import constants
from huggingface_hub.utils import _http

TOKEN = "hf_DummyTokenOfTheStandIn"
LFS_FILES = ("tokenizer.json", "sentencepiece.model")
ID = r"([^/]+/[^/]+)"


class Refusal(Exception):
    def __init__(self, status, message="", code=None):
        self.status, self.message, self.code = status, message, code


@dataclass
class Repo:
    private: bool = False
    gated: bool = False
    refs: dict = field(default_factory=dict)
    commits: dict = field(default_factory=dict)

    def commit(self, files, ref="main"):
        """Point `ref` at a new commit that holds exactly `files`."""
        sha = sha1(repr((len(self.commits), files)).encode()).hexdigest()
        self.commits[sha], self.refs[ref] = dict(files), sha
        return sha

    def resolve(self, revision):
        if (sha := self.refs.get(revision, revision)) not in self.commits:
            raise Refusal(404, "Invalid rev id", "RevisionNotFound")
        return sha

    def files(self, revision="main"):
        return self.commits[self.resolve(revision)]


class Hub:
    """`before[name]` runs ahead of the handler of that name, and `after[name]` behind it. Either
    may raise a Refusal, or ConnectionError to drop the connection."""

    def __init__(self, url):
        self.url, self.repos, self.blobs = url, {}, {}
        self.requests, self.downloads, self.before, self.after = [], [], {}, {}

    def add(self, repo_id, files, **settings):
        repo = self.repos[repo_id] = Repo(**settings)
        repo.commit({".gitattributes": b"*.safetensors filter=lfs\n", **files})
        return repo

    def answer(self, method, path, request):
        for methods, pattern, handler in (
            ("POST", "/api/repos/create", self.create),
            ("DELETE", "/api/repos/delete", self.delete),
            ("POST", "/api/validate-yaml", self.validate),
            ("POST DELETE", f"/api/models/{ID}/branch/(.+)", self.branch),
            ("POST", f"/api/models/{ID}/preupload/(.+)", self.preupload),
            ("POST", f"/{ID}.git/info/lfs/objects/batch", self.batch),
            ("PUT", "/blobs/(.+)", self.upload),
            ("POST", f"/api/models/{ID}/commit/(.+)", self.commit),
            ("GET", f"/api/models/{ID}(?:/revision/(.+))?", self.info),
            ("GET", f"/api/models/{ID}/tree/([^/]+)/?(.*)", self.tree),
            ("GET HEAD", f"/{ID}/resolve/([^/]+)/(.+)", self.download),
        ):
            if method in methods.split() and (match := re.fullmatch(pattern, path)):
                self.requests.append(name := handler.__name__)
                self.before.get(name, lambda: None)()
                if method not in ("GET", "HEAD", "PUT") and not request.signed_in:
                    raise Refusal(401, "Invalid credentials in Authorization header")
                result = handler(request, *(unquote(part or "") for part in match.groups()))
                self.after.get(name, lambda: None)()
                return result
        raise Refusal(404, "No such route")

    def find(self, request, repo_id):
        repo = self.repos.get(repo_id)
        if repo is None or (repo.private and not request.signed_in):
            raise Refusal(404 if request.signed_in else 401, "Repository not found", "RepoNotFound")
        return repo

    def create(self, request):
        body = json.loads(request.body)
        if (repo_id := f"{body['organization']}/{body['name']}") not in self.repos:
            self.add(repo_id, {}, private=body.get("visibility") == "private")
        else:
            request.status = 409
        return {"url": f"{self.url}/{repo_id}"}

    def delete(self, request):
        body = json.loads(request.body)
        del self.repos[f"{body['organization']}/{body['name']}"]

    def validate(self, request):
        return {}

    def branch(self, request, repo_id, name):
        repo = self.find(request, repo_id)
        if request.method == "DELETE":
            del repo.refs[name]
        elif name in repo.refs:
            raise Refusal(409, "Reference already exists")
        else:
            repo.refs[name] = repo.resolve(json.loads(request.body).get("startingPoint", "main"))

    def preupload(self, request, repo_id, revision):
        body, files = json.loads(request.body), self.find(request, repo_id).files(revision)
        ignored = (body.get("gitIgnore") or files.get(".gitignore", b"").decode()).splitlines()
        modes = [
            {
                "path": file["path"],
                "uploadMode": "lfs" if file["path"] in LFS_FILES else "regular",
                "shouldIgnore": any(fnmatch(file["path"], pattern) for pattern in ignored),
            }
            for file in body["files"]
        ]
        return {"files": modes}

    def batch(self, request, repo_id):
        objects = [
            {**blob, "actions": {"upload": {"href": f"{self.url}/blobs/{blob['oid']}"}}}
            for blob in json.loads(request.body)["objects"]
        ]
        return {"transfer": "basic", "objects": objects}

    def upload(self, request, oid):
        self.blobs[sha256(request.body).hexdigest()] = request.body

    def commit(self, request, repo_id, revision):
        repo = self.find(request, repo_id)
        header, *operations = map(json.loads, request.body.splitlines())
        opens_pr, head = "create_pr=1" in request.query, repo.resolve(revision)
        if (parent := header["value"].get("parentCommit", head)) != head and not opens_pr:
            raise Refusal(412, "A commit has happened since")
        files = dict(repo.files(parent))
        for operation in operations:
            kind, value = operation["key"], operation["value"]
            if kind == "deletedFile":
                del files[value["path"]]
            elif kind == "lfsFile":
                files[value["path"]] = self.blobs[value["oid"]]
            else:
                files[value["path"]] = base64.b64decode(value["content"])
        page = f"{self.url}/{repo_id}"
        sha = repo.commit(files, "refs/pr/1" if opens_pr else revision)
        return {
            "commitOid": sha,
            "commitUrl": f"{page}/commit/{sha}",
            "pullRequestUrl": f"{page}/discussions/1" if opens_pr else None,
        }

    def info(self, request, repo_id, revision):
        repo = self.find(request, repo_id)
        sha = repo.resolve(revision or "main")
        siblings = [{"rfilename": name} for name in repo.files(sha)]
        return {"id": repo_id, "sha": sha, "private": repo.private, "siblings": siblings}

    def tree(self, request, repo_id, revision, folder):
        entries = [
            {"type": "file", "path": name, "size": len(content), "oid": sha1(content).hexdigest()}
            for name, content in self.find(request, repo_id).files(revision).items()
            if name.startswith(folder)
        ]
        if not entries:
            raise Refusal(404, "Entry not found", "EntryNotFound")
        return entries

    def download(self, request, repo_id, revision, name):
        repo = self.find(request, repo_id)
        if repo.gated:
            raise Refusal(403, "Access to this model is restricted", "GatedRepo")
        request.reply_headers["X-Repo-Commit"] = repo.resolve(revision)
        if (content := repo.files(revision).get(name)) is None:
            raise Refusal(404, "Entry not found", "EntryNotFound")
        request.reply_headers["ETag"] = f'"{sha1(content).hexdigest()}"'
        self.downloads += [name] * (request.method == "GET")
        return content


class Handler(BaseHTTPRequestHandler):
    def handle_request(self):
        url = urlsplit(self.path)
        request = SimpleNamespace(
            method=self.command,
            query=url.query,
            body=self.rfile.read(int(self.headers.get("Content-Length", 0))),
            signed_in=self.headers.get("Authorization") == f"Bearer {TOKEN}",
            status=200,
            reply_headers={},
        )
        try:
            reply = self.server.hub.answer(self.command, url.path, request)
        except ConnectionError:
            return
        except Refusal as refusal:
            request.status, reply = refusal.status, {"error": refusal.message}
            request.reply_headers |= {"X-Error-Code": refusal.code} if refusal.code else {}
            request.reply_headers["X-Error-Message"] = refusal.message
        body = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
        self.send_response(request.status)
        for name, value in {**request.reply_headers, "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = handle_request

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 64  # The client downloads on eight threads.


def serve_hub(tmp_path, monkeypatch):
    """A fixture that points this process and its children at a new stand-in, and nowhere else."""
    server = Server(("127.0.0.1", 0), Handler)
    hub = server.hub = Hub(f"http://127.0.0.1:{server.server_port}")
    home = hub.home = tmp_path / "hf-home"
    settings = {
        "HF_HOME": str(home),
        "HF_HUB_CACHE": str(home / "hub"),
        "HF_TOKEN_PATH": str(home / "token"),
        "HF_HUB_DISABLE_XET": "1",
        "HF_HUB_DISABLE_TELEMETRY": "1",
    }
    for name, value in {**settings, "HF_ENDPOINT": hub.url, "HF_TOKEN": TOKEN}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for name in ("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE", "HUGGING_FACE_HUB_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    # The client in this process has read its environment already.
    template = hub.url + "/{repo_id}/resolve/{revision}/{filename}"
    settings |= {"ENDPOINT": hub.url, "HUGGINGFACE_CO_URL_TEMPLATE": template}
    for name, value in {**settings, "HF_HUB_OFFLINE": False}.items():
        monkeypatch.setattr(constants, name, value)
    monkeypatch.setattr(_http, "time", SimpleNamespace(sleep=lambda _: None))
    connect = socket.create_connection

    def connect_to_stand_in(address, *args, **kwargs):
        assert tuple(address) == server.server_address, f"a test reached for {address}"
        return connect(address, *args, **kwargs)

    monkeypatch.setattr(socket, "create_connection", connect_to_stand_in)
    _http.close_session()
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield hub
    server.shutdown()
    server.server_close()
    _http.close_session()


def fail(error):
    """A hook for `Hub.before` or `Hub.after`."""

    def hook():
        raise error

    return hook
