import io
import json
import struct
from itertools import product

import numpy as np
import pytest
from PIL import Image, ImageOps

from widemargin.fewshot import Dataset, load_images, read_folder
from widemargin.fewshot.photos import read_photo, read_photos


def test_episodes_hold_distinct_examples_of_distinct_classes(drawings):
    rows = np.concatenate(drawings.episodes(50, 4, 2, 3, seed=1), 2)
    labels = drawings.labels[rows]
    assert (labels == labels[..., :1]).all()
    assert all(len(set(each.ravel())) == 20 for each in rows)
    assert all(len(set(each)) == 4 for each in labels[..., 0])
    np.testing.assert_array_equal(drawings.episodes(50, 4, 2, 3, seed=1).query, rows[..., 2:])


def test_each_turn_is_a_class_of_its_own(drawings):
    upside_down = drawings.turned().select(["6 180"]).examples
    np.testing.assert_array_equal(upside_down, drawings.select(["6"]).examples[:, ::-1, ::-1])


def test_the_sampler_names_the_class_that_is_too_small():
    data = Dataset.from_arrays(np.zeros((12, 2)), ["cat"] * 6 + ["okapi"] * 2 + ["dog"] * 4)
    with pytest.raises(ValueError, match=r"'okapi' has 2 examples, but .* need 4"):
        data.episodes(1, 3, 1, 3)
    with pytest.warns(UserWarning, match="'okapi' has 2 .* use the other 2") as notes:
        drawn = [data.episodes(9, 2, 1, 3, seed).query for seed in range(2)]
    assert len(notes) == 1
    assert {data.names[c] for c in data.labels[np.ravel(drawn)]} == {"cat", "dog"}
    with pytest.raises(ValueError, match="need 3 classes, but there are 2"):
        data.select(["dog", "cat"]).episodes(1, 3, 1, 1)


def test_a_photo_reads_the_same_however_it_was_saved(tmp_path):
    grey = np.random.default_rng(0).integers(255, size=(6, 9), dtype=np.uint8)
    grey[:2] = 255
    plain, exif = Image.fromarray(grey), Image.Exif()
    exif[0x0112] = 6
    plain.rotate(90, expand=True).save(tmp_path / "turned.png", exif=exif)
    plain.rotate(90, expand=True).save(tmp_path / "turned.tif", exif=exif)
    plain.convert("P").save(tmp_path / "palette.gif")
    plain.convert("CMYK").save(tmp_path / "print.tif")
    plain.save(tmp_path / "misnamed.jpg", "PNG")
    Image.fromarray(grey.astype(np.uint16) * 257).save(tmp_path / "deep.png")
    clear = np.dstack([grey * (grey < 255)] * 3 + [np.uint8(255) * (grey < 255)])
    Image.fromarray(clear).save(tmp_path / "clear.png")
    for source in [*tmp_path.iterdir(), plain, grey, grey / 255, clear, np.stack([grey] * 3)]:
        np.testing.assert_array_equal(read_photo(source), np.dstack([grey] * 3), str(source))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_is_undone_as_pillow_does(orientation, tmp_path):
    pixels, exif = np.arange(18, dtype=np.uint8).reshape(2, 3, 3), Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(pixels).save(tmp_path / "photo.png", exif=exif)
    with Image.open(tmp_path / "photo.png") as image:
        np.testing.assert_array_equal(read_photo(image), ImageOps.exif_transpose(image))


@pytest.mark.filterwarnings("ignore:.*(EXIF|Metadata|Truncated)")
@pytest.mark.parametrize("form", ["JPEG", "PNG", "WEBP"])
def test_no_tag_beside_the_orientation_can_spoil_a_photo(form, tmp_path):
    """Resolution, maker and the two pointers to more tags, each in every type that TIFF has."""
    path, turned = tmp_path / "photo", struct.pack(">HHIHH", 0x0112, 3, 1, 8, 0)
    inches = struct.pack(">HHIHH", 0x0128, 3, 1, 2, 0)
    for tag, kind in product((0x011A, 0x010F, 0x8769, 0x8825), range(1, 13)):
        tags = turned + inches + struct.pack(">HHII", tag, kind, 1, 50)
        exif = (
            b"Exif\0\0MM\0*" + struct.pack(">IH", 8, 3) + tags + bytes(4) + b"\xff" * 4 + bytes(4)
        )
        Image.new("RGB", (9, 6)).save(path, form, exif=exif)
        assert read_photo(path).size == (6, 9)
    Image.new("RGB", (9, 6)).save(path, form, exif=b"Exif\0\0not even TIFF")
    assert read_photo(path).size == (9, 6)


def test_a_png_with_a_damaged_colour_profile_is_read(tmp_path):
    Image.new("RGB", (9, 6), "red").save(sound := io.BytesIO(), "PNG", icc_profile=b"x" * 99)
    (tmp_path / "photo.png").write_bytes(sound.getvalue().replace(b"ICC Profile", b"ICC Prof\0\7e"))
    assert read_photo(tmp_path / "photo.png").getcolors() == [(54, (255, 0, 0))]


def test_unreadable_photos_are_all_named(tmp_path):
    noise = np.random.default_rng(0).integers(255, size=(64, 64), dtype=np.uint8)
    Image.fromarray(noise).save(tmp_path / "whole.jpg")
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "whole.jpg").read_bytes()[:1000])
    (tmp_path / "empty.png").touch()
    (tmp_path / "phone.HEIC").write_bytes(b"\0\0\0\x18ftypheic")
    with pytest.raises(ValueError, match=r"cut.jpg .*truncated.*empty.png .*phone.HEIC .*as JPEG"):
        list(read_photos(sorted(tmp_path.iterdir())))


def test_a_folder_gives_its_photos_and_names_what_it_skips(write_folder):
    folder = write_folder("pets", {0: "cat", 1: "dog"}, 2)
    for stray in ("cat/.DS_Store", "cat/._0.png", "dog/Thumbs.db", "dog/notes.txt"):
        (folder / stray).write_text("x")
    (folder / "cat/more").mkdir()
    (folder / "cat/0.png").rename(folder / "cat/more/no ending")
    (folder / "cat/more/loop").symlink_to(folder / "cat")
    with pytest.warns(UserWarning, match=r"not a photo: \S*notes.txt$"):
        assert read_folder(folder)[1] == ["cat", "cat", "dog", "dog"]
    with pytest.raises(ValueError, match="at least two classes"):
        read_folder(folder / "cat")


def test_a_folder_and_arrays_in_any_layout_give_the_same_data(drawings, write_folder, tmp_path):
    expected = load_images(write_folder("all", {c: str(c) for c in range(10)}, 24), "test")
    first = drawings.examples.transpose(0, 3, 1, 2)
    for images in (drawings.examples[..., 0], first / 255, first.astype(int)):
        np.savez(tmp_path / "data.npz", X=images, y=drawings.labels)
        found = load_images(tmp_path / "data.npz", "test")
        assert found.names == expected.names
        assert sorted(map(bytes, found.examples)) == sorted(map(bytes, expected.examples))
    assert load_images(tmp_path / "data.npz", "all", size=20).examples.shape == (240, 20, 20, 1)


def test_no_class_is_in_two_splits(drawings_npz, write_folder, tmp_path):
    def names(path, **given):
        return [load_images(path, split, **given).names for split in ("train", "test")]

    assert sorted(sum(names(drawings_npz), ())) == list("0123456789")
    write_folder("own/train", {0: "a", 1: "b"}, 2)
    write_folder("own/Test", {2: "c", 3: "d"}, 2)
    assert names(tmp_path / "own") == [("a", "b"), ("c", "d")]
    with pytest.raises(ValueError, match="divided into splits"):
        read_folder(tmp_path / "own")
    write_folder("own/val", {0: "a", 3: "d"}, 2)  # now the division is one of examples
    assert sorted(sum(names(tmp_path / "own"), ())) == list("abcd")

    (given := tmp_path / "splits.json").write_text(json.dumps({"train": [1, 2], "test": [3, 4]}))
    assert names(drawings_npz, splits=given) == [("1", "2"), ("3", "4")]
    given.write_text(json.dumps({"train": [1, 2], "test": [2, 4]}))
    with pytest.raises(ValueError, match="'2' is in more than one split"):
        names(drawings_npz, splits=given)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"pictures": np.zeros((2, 16, 16))}, "named images or X or x, but has pictures"),
        ({"X": np.zeros((2, 16)), "y": [0, 1]}, "Images must be"),
        ({"X": -np.ones((2, 16, 16)), "y": [0, 1]}, "Pixels must run"),
        ({"X": np.zeros((2, 16, 16)), "y": [0, 1, 2]}, "one entry for each"),
        ({"X": np.zeros((2, 16, 16)), "y": np.array([{}, {}])}, "allow_pickle"),
    ],
)
def test_bad_arrays_are_refused(arrays, message, tmp_path):
    np.savez(tmp_path / "bad.npz", **arrays)
    with pytest.raises(ValueError, match=message):
        load_images(tmp_path / "bad.npz")
