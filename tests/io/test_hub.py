"""Data sets at hf://, through huggingface_hub, from a mock of the hub and its download server on loopback."""

import hashlib
import json
import os
import re
import subprocess
import sys
from urllib.parse import parse_qs, unquote, urlsplit

import numpy as np
import pandas as pd
import pytest

from tests.object_storage import Service, file_answer

pytestmark = pytest.mark.slow
TOKEN = "hf_SECRET"
LONG = [np.random.default_rng(n).bytes(500).hex() for n in range(600)]
REVISIONS = {
    "main": {
        "data/0.jsonl": pd.DataFrame({"caption": LONG}).to_json(orient="records", lines=True).encode(),
        "data/1.parquet": pd.DataFrame({"caption": ["large"]}).to_parquet(),
        "data/2.csv": b"caption\nsmall\n",
        "README.md": b"A data set.",
    },
    "refs/convert/parquet": {"default/0.parquet": pd.DataFrame({"caption": ["converted"]}).to_parquet()},
}


class Hub:
    """A private data set, lab/pets. All but its CSV files are large, and each address of one serves three requests."""

    def __init__(self, downloads):
        self.downloads, self.uses, self.failures = downloads, {}, []

    def download(self, request):
        assert "Authorization" not in request.headers
        data, left = self.uses[request.path]
        self.uses[request.path] = data, left - 1
        return file_answer(request, data) if left > 0 else (403, {}, b"")

    def __call__(self, request):
        address = urlsplit(request.path)
        if self.failures:
            return self.failures.pop(), {}, b""
        if request.headers["Authorization"] != f"Bearer {TOKEN}":
            return 401, {"X-Error-Code": "RepoNotFound"}, b""
        found = re.fullmatch(r"(?:/api)?/datasets/lab/pets(?:/([\w-]+)/([^/]+)/?(.*))?", address.path)
        if not found or (files := REVISIONS.get(unquote(found[2] or "main"))) is None:
            return 404, {"X-Error-Code": "RevisionNotFound" if found else "RepoNotFound"}, b""
        verb, path, commit = found[1], unquote(found[3] or ""), hashlib.sha1(repr(list(files)).encode()).hexdigest()
        names = sorted({*files, *filter(None, map(os.path.dirname, files))})
        if verb == "resolve":
            return self.resolve(request, path, files[path], {"X-Repo-Commit": commit})
        if verb == "tree":
            if path and path not in set(names) - set(files):
                return 404, {"X-Error-Code": "EntryNotFound"}, b""
            deep = "recursive=true" in address.query.lower()
            names = [name for name in names if os.path.dirname(name) == path or (deep and not path)]
        elif verb == "paths-info":
            names = [name for name in names if name in parse_qs(request.body.decode())["paths"]]
        else:
            return 200, {}, json.dumps({"id": "lab/pets", "sha": commit}).encode()
        return 200, {}, json.dumps([self.entry(name, files.get(name)) for name in names]).encode()

    def entry(self, name, data):
        entry = {"path": name, "type": "directory" if data is None else "file", "size": len(data or b"")}
        entry["oid"] = hashlib.sha1(data or b"").hexdigest()
        large = {"oid": entry["oid"], "size": entry["size"], "pointerSize": 130}
        return entry | ({"lfs": large} if name.endswith((".jsonl", ".parquet")) else {})

    def resolve(self, request, name, data, headers):
        if "lfs" not in self.entry(name, data):
            status, more, body = file_answer(request, data)
            return status, headers | more, body
        self.uses[path := f"/blob?signature={len(self.uses)}"] = data, 3
        linked = {"X-Linked-Size": len(data), "X-Linked-Etag": self.entry(name, data)["oid"]}
        return 302, headers | linked | {"Location": self.downloads.address + path}, b""


PROGRAM = """
import json, sys, embedstore
for source in sys.argv[1:]:
    try:
        print(json.dumps(embedstore.read_table(source)["caption"].tolist()))
    except embedstore.EmbedstoreError as error:
        print(json.dumps(str(error)))
"""


@pytest.fixture
def hub(tmp_path):
    with Service(None) as downloads, Service(Hub(downloads)) as hub:
        downloads.answer = hub.answer.download

        def read(*sources, token=TOKEN):
            # The library reads its settings when it is imported.
            settings = {"HF_ENDPOINT": hub.address, "HF_TOKEN": token, "HF_HOME": str(tmp_path)}
            own = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
            command = [sys.executable, "-c", PROGRAM, *(f"hf://datasets/{source}" for source in sources)]
            return [*map(json.loads, subprocess.check_output(command, env=own | settings).splitlines())]

        hub.read = read
        yield hub


def test_folders_globs_and_revisions(hub):
    whole, some, converted, mistyped = hub.read(
        "lab/pets", "lab/pets/d*/*.parquet", "lab/pets@refs/convert/parquet/**/*.parquet", "lab/pest/*.csv"
    )
    assert (whole, some, converted) == ([*LONG, "large", "small"], ["large"], ["converted"])
    assert "No file matches hf://datasets/lab/pest/*.csv" in mistyped


def test_the_resolver_is_asked_again_only_when_an_address_has_expired(hub):
    assert hub.read("lab/pets/data/0.jsonl") == [LONG]
    n_resolved, n_asked = sum("/resolve/" in path for _, path in hub.requests), len(hub.answer.downloads.requests)
    n_ranges = n_asked - (n_resolved - 1)
    assert n_ranges > 3 and n_resolved == -(-n_ranges // 3)


def test_a_busy_hub_is_ridden_out(hub):
    hub.answer.failures = [429, 503]
    assert hub.read("lab/pets/data/2.csv") == [["small"]]


def test_a_wrong_token_is_named_as_the_cause(hub):
    (message,) = hub.read("lab/pets/data/2.csv", token="hf_WRONG")
    assert "was denied" in message and "HF_TOKEN" in message and "WRONG" not in message
