import json
import os
import tarfile

import pytest

from embedstore import InputError, read_table
from embedstore.table._reading import find_shards
from embedstore.table.formats import _tar as tar
from tests.table.samples import png, read_chunks, webdataset, write_tar


@pytest.mark.parametrize("form", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_members_are_where_tarfile_finds_them(tmp_path, form):
    names = ["a.txt", "café.jpg", f"{'long/' * 25}b.txt", "empty.txt", "block.bin"]
    path = write_tar(tmp_path / "t.tar", zip(names, [b"a", b"b" * 700, b"c", b"", bytes(1024)], strict=True), form)
    with tarfile.open(path, "a", format=form) as archive:
        archive.add(tmp_path, "folder", recursive=False)
    with tarfile.open(path) as archive, path.open("rb") as binary:
        expected = [(m.name, m.offset, m.offset_data, m.size) for m in archive if m.isfile()]
        assert [member[:4] for member in tar.members(path, binary)] == expected


def test_a_sample_is_the_members_of_one_name_wherever_they_stand(tmp_path):
    names = ["./b.txt", "a.JPG", "._a.jpg", "b.jpg", "b.depth.png", "c.1.png", "c.2.png", "a.txt", "c.2.txt", "b.cls"]
    with pytest.warns(UserWarning, match="'b.depth.png' is not used"):
        rows = read_table(write_tar(tmp_path / "t.tar", {name: f"{name}\n" for name in names}))
    assert rows.to_dict("list") == {
        "image": ["t.tar/b.jpg", "t.tar/a.JPG", "t.tar/c.1.png", "t.tar/c.2.png"],
        "caption": ["./b.txt", "a.txt", "", "c.2.txt"],
        "cls": ["b.cls", "", "", ""],
    }


@pytest.mark.filterwarnings("ignore:.*llava.txt. is not used")
def test_any_member_or_key_can_be_the_caption(tmp_path):
    about = json.dumps({"caption": "alt", "blip": "key", "more": {"long": "nested"}})
    path = write_tar(tmp_path / "t.tar", {"1.png": png(1), "1.txt": "text", "1.json": about, "1.llava.txt": "member"})
    assert read_table(path)[["caption", "json.caption", "blip"]].to_numpy().tolist() == [["text", "alt", "key"]]
    for name, caption in {
        "txt": "text",
        "blip": "key",
        "llava.txt": "member",
        "more.long": "nested",
        "json.caption": "alt",
    }.items():
        assert read_table(path, columns={"caption": name, "image": "png"}).caption.tolist() == [caption]
    write_tar(path, {"1.png": png(1), "1.json": about})
    assert next(read_chunks(find_shards(path)[0], only=["caption"])).rows.caption.tolist() == ["alt"]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:5000], "is cut short, after 2 members"),
        (lambda data: data[:6144], "is cut short, after 3 members"),
        (lambda data: b"", "is cut short"),
        (lambda data: data[:3072] + b"9" + data[3073:], "at byte 3,072, a member's header is damaged"),
        (lambda data: b"<html>" * 100, "is not a readable tar"),
        (lambda data: data + data, "two members named '000.png'"),
        (lambda data: data.replace(b'{"caption"', b'["caption"'), "'000.json' is not valid JSON"),
    ],
)
def test_a_damaged_tar_is_named(tmp_path, damage, message):
    path = webdataset(tmp_path / "t.tar", [1, 2])
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=f"t.tar.* {message}"):
        read_table(path)


@pytest.mark.parametrize(("photo", "text"), [("image.png", "caption.txt"), ("png", "png.txt")])
def test_a_samples_key_may_end_at_its_first_dot(tmp_path, photo, text):
    members = {"README.txt": "about this", f"a.{photo}": png(1), f"a.{text}": "a dog"}
    rows = read_table(write_tar(tmp_path / "t.tar", members | {f"b.{photo}": png(2), f"b.{text}": "a cat"}))
    assert rows.to_dict("list") == {"image": [f"t.tar/a.{photo}", f"t.tar/b.{photo}"], "caption": ["a dog", "a cat"]}


def test_a_tar_whose_captions_are_apart_from_its_photos_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"none of its \.txt members has a photo"):
        read_table(write_tar(tmp_path / "t.tar", {"images/a.png": png(1), "captions/a.txt": "a dog"}))


def test_a_photo_with_a_caption_of_its_own_is_a_sample_whatever_its_name(tmp_path):
    names = ["a.jpg", "a.txt", "a.v2.jpg", "a.v2.txt", "a.v2.cls"]
    rows = read_table(write_tar(tmp_path / "t.tar", {name: name for name in names}))
    assert rows.to_numpy().tolist() == [["t.tar/a.jpg", "a.txt", ""], ["t.tar/a.v2.jpg", "a.v2.txt", "a.v2.cls"]]


def test_the_choice_among_a_samples_photos_is_steady_and_is_the_users(tmp_path):
    path = write_tar(
        tmp_path / "t.tar", dict.fromkeys(["0.aux.jpg", "0.main.jpg", "0.txt", "1.main.jpg", "1.aux.jpg", "1.txt"], "x")
    )
    with pytest.warns(UserWarning, match=r"'0.main.jpg' \(1 more like it\) is not used"):
        assert read_table(path).image.tolist() == ["t.tar/0.aux.jpg", "t.tar/1.aux.jpg"]
    assert read_table(path, columns={"image": "main.jpg"}).image.tolist() == ["t.tar/0.main.jpg", "t.tar/1.main.jpg"]


def test_a_kind_of_member_that_every_sample_has_is_named_in_the_same_words_for_each_shard(tmp_path):
    for shard in range(2):
        write_tar(tmp_path / f"{shard}.tar", {f"{shard}{n}.{kind}": "x" for n in range(101) for kind in ("txt", "npy")})
    with pytest.warns(UserWarning, match="each sample's .npy is not used") as caught:
        read_table(tmp_path)
    assert len({str(warning.message) for warning in caught}) == 1


@pytest.mark.parametrize("form", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_links_give_what_tarfile_extracts(tmp_path, form):
    (folder := tmp_path / ("long" * 30)).mkdir()
    (folder / "b.png").write_bytes(png(7))
    (folder / "b.txt").write_text("a dog")
    for suffix in (".png", ".txt"):
        os.link(folder / f"b{suffix}", folder / f"c{suffix}")
        (folder / f"a{suffix}").symlink_to(f"c{suffix}")
    with tarfile.open(path := tmp_path / "t.tar", "w", format=form) as archive:
        archive.add(folder, folder.name)
    assert read_table(path).caption.tolist() == ["a dog"] * 3
    with tarfile.open(path) as archive, path.open("rb") as binary:
        expected = {member.name: archive.extractfile(member).read() for member in archive if not member.isdir()}
        assert {member.name: member.read(binary) for member in tar.members(path, binary)} == expected
    (folder / "d.png").symlink_to("/elsewhere.png")
    with tarfile.open(path, "a", format=form) as archive:
        archive.add(folder / "d.png", "d.png")
    with pytest.warns(UserWarning, match="'d.png' is left out, as it links to no file"):
        assert len(read_table(path)) == 3


def test_a_nas_gives_no_samples_and_a_photo_may_be_called_readme(tmp_path):
    path = write_tar(tmp_path / "t.tar", dict.fromkeys(["README.md", "README.jpg", "@eaDir/README.jpg/S.jpg"], "x"))
    assert read_table(path).image.tolist() == ["t.tar/README.jpg"]
