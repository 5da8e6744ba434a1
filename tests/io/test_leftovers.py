"""A failed command leaves nothing behind: no secret in its messages or files, and no draft once it is run again."""

import socket
import subprocess
import sys

import click
import pandas as pd
import pytest

import embedstore
from embedstore import InputError
from embedstore._io.atomic import whole_file
from embedstore_cli.main import commands, main


@pytest.mark.parametrize(
    "url", ["https://me:SECRET@host/a.csv", "http:/host/a.csv?x=1&sig=SECRET", "s3://k:SECRET@b/a"]
)
def test_an_error_quotes_only_the_address_of_a_url(url):
    message = str(InputError(f"Cannot read '{url}'. Is it there?"))
    assert "SECRET" not in message and "/a" in message and message.endswith("'. Is it there?")


def test_the_draft_of_a_killed_process_goes_when_its_file_is_written_again(tmp_path):
    ended = subprocess.Popen([sys.executable, "-S", "-c", ""])
    ended.wait()
    for name in (f"a.csv.{ended.pid}.partial", "a.csv.1.partial", "a.csv.mine.partial"):
        (tmp_path / name).touch()
    with whole_file(tmp_path / "a.csv") as draft:
        draft.touch()
    assert sorted(each.name for each in tmp_path.iterdir()) == ["a.csv", "a.csv.1.partial", "a.csv.mine.partial"]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "words",
    [
        ["embed", "a.csv", "-o", "new.zarr", "-f", "surface"],
        ["predict", "a.csv"],
        ["audit", "a.csv"],
        ["copy", "s.zarr", "copy.zarr"],
        ["score", "a.csv"],
        ["search", "s.zarr"],
    ],
)
def test_no_option_echoes_or_records_a_signed_url(words, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr("warnings.formatwarning", None)
    pd.DataFrame({"caption": ["a dog on a sofa"]}).to_csv("a.csv", index=False)
    embedstore.embed("a.csv", "s.zarr", "surface", progress=False)
    options = [each for each in commands.commands[words[0]].params if isinstance(each, click.Option)]
    flags = [each.opts[0] for each in options if not each.is_flag and each.name not in ("texts", "text", "scheduler")]
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{reserved.getsockname()[1]}/a.csv?sig=SECRET"
        for line in [[words[0], url, *words[2:]], *([*words, flag, url] for flag in flags)]:
            monkeypatch.setattr(sys, "argv", ["embedstore", *line])
            with pytest.raises(SystemExit) as caught:
                main()
            files = [path.read_bytes() + bytes(path) for path in tmp_path.rglob("*") if path.is_file()]
            assert "SECRET" not in f"{caught.value} {capfd.readouterr()} {files}", line
