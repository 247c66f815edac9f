"""Opening picture files in all their forms, and encoding them with a tower."""

import io
import json
import shutil
import struct
import sys
import zlib

import numpy as np
import pillow_heif
import pytest
import torch
import transformers
from etils import epath
from numpy.testing import assert_allclose, assert_array_equal
from PIL import ExifTags, Image, ImageDraw, ImageOps

from mixmatch_jax.data.encoders import PictureEncoder, pixels_for
from mixmatch_jax.data.features.cache import VectorCache
from mixmatch_jax.data.media import pictures
from mixmatch_jax.data.prepare import prepare
from mixmatch_jax.data.readers.corpus import Options
from mixmatch_jax.data.store import open_store
from mixmatch_jax.errors import UserError
from tests import photos


def extracted(features, folder, names, cache):
    paths = {name: epath.Path(folder / f"{name}.png") for name in names}
    return {image.id: image for image in features.images(paths, VectorCache(folder / cache))}


def check_against_transformers(theirs, source, folder, grid):
    for seed in range(5):
        photos.picture(seed=seed).save(folder / f"{seed}.png")
    features = PictureEncoder(str(source), grid)
    together = extracted(features, folder, "01234", "together")
    alone = extracted(features, folder, "2", "alone")
    assert_allclose(alone["2"].features, together["2"].features, atol=1e-5)

    processor = transformers.ViTImageProcessorPil.from_pretrained(source)
    with torch.no_grad():
        inputs = processor([photos.picture(seed=seed) for seed in range(5)], return_tensors="pt")
        patches = theirs(**inputs).last_hidden_state[:, 1:].transpose(1, 2)
    side = int(patches.shape[-1] ** 0.5)
    # Repeating each patch makes the cells whole numbers of them.
    fine = patches.unflatten(2, (side, side)).repeat_interleave(grid, 2).repeat_interleave(grid, 3)
    wanted = torch.nn.functional.avg_pool2d(fine, side).flatten(2).transpose(1, 2).numpy()
    difference = np.abs([image.features for image in together.values()] - wanted).max()
    print("features:", difference)
    assert difference < 1e-3
    assert_allclose(together["0"].boxes[1], [1 / grid, 0, 2 / grid, 1 / grid])


def test_features_match_transformers_alone_or_in_a_batch(vit, tmp_path):
    check_against_transformers(*vit, tmp_path, grid=3)


@pytest.mark.slow
def test_the_real_vit(tmp_path):
    name = "google/vit-base-patch16-224"
    check_against_transformers(transformers.ViTModel.from_pretrained(name), name, tmp_path, grid=14)


def shown(path):
    return np.asarray(pictures.open_picture(epath.Path(path)))


def test_every_form_of_one_picture_opens_alike(tmp_path):
    gray = photos.picture().convert("L")
    exif = Image.Exif()
    exif[0x0112] = 6  # turn clockwise to view
    gray.save(tmp_path / "gray.png")
    gray.convert("RGBA").save(tmp_path / "rgba.png")
    gray.convert("P").save(tmp_path / "palette.gif")
    gray.convert("CMYK").save(tmp_path / "cmyk.tif")
    gray.rotate(90, expand=True).save(tmp_path / "turned.png", exif=exif)
    Image.fromarray(np.asarray(gray).astype(np.uint16) * 257).save(tmp_path / "deep.png")
    gray.save(tmp_path / "jpeg.png", "JPEG", quality=100)
    gray.convert("CMYK").save(tmp_path / "cmyk.jpg", quality=100)
    for path in tmp_path.iterdir():
        lossy = path.name in ("jpeg.png", "cmyk.jpg")
        assert_allclose(shown(path), gray.convert("RGB"), atol=3 * lossy, err_msg=path.name)


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("suffix", ["png", "pgm", "tif"])
def test_deep_grey_keeps_its_contrast(tmp_path, bits, suffix):
    levels = np.arange(256, dtype=np.uint16).reshape(16, 16)
    Image.fromarray(levels << (bits - 8)).save(tmp_path / f"scan.{suffix}")
    assert_array_equal(shown(tmp_path / f"scan.{suffix}")[..., 0], levels)


def test_the_shared_deep_scans_are_read_whole(shared):
    for name in ("twelve_bits.png", "sixteen_bits.pgm"):
        assert np.ptp(shown(shared / "faults" / name)) > 200


def test_deep_colour_that_would_come_out_black_is_refused():
    def chunk(kind, body):
        return len(body).to_bytes(4) + kind + body + zlib.crc32(kind + body).to_bytes(4)

    def png(level):
        header = chunk(b"IHDR", struct.pack(">IIBBBBB", 1, 1, 16, 2, 0, 0, 0))
        pixels = chunk(b"IDAT", zlib.compress(b"\0" + 3 * level.to_bytes(2)))
        return b"\x89PNG\r\n\x1a\n" + header + pixels + chunk(b"IEND", b"")

    assert pictures.open_picture(png(0x8000)).getpixel((0, 0)) == (128, 128, 128)
    with pytest.raises(ValueError, match="lower 12 bits"):
        pictures.open_picture(png(4095))


def test_a_picture_whose_owner_has_no_name_opens(tmp_path, monkeypatch):
    photos.picture().save(tmp_path / "a.png")
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    assert_array_equal(shown(tmp_path / "a.png"), photos.picture())


def test_what_is_transparent_is_white(tmp_path):
    Image.new("RGBA", (2, 2), (9, 9, 9, 0)).save(tmp_path / "clear.png")
    assert_array_equal(shown(tmp_path / "clear.png"), 255)


def checked(*paths, known_good=lambda id: False):
    """Each file's picture, as a new table that holds these files gets it."""
    paths = list(map(epath.Path, paths))
    found, causes, _ = pictures.checked_files(
        paths, pictures.Decoding(), known_good, choose_bits=True
    )
    return [found[path][0] if path in found else causes[path] for path in paths]


@pytest.mark.parametrize(
    ("colors", "backdrop"),
    [
        (["black"], 255),
        (["red"], 255),
        (["white"], 128),
        (["#f0f0e8"], 128),
        (["white", "black"], 128),
        (["white", "gray"], 0),
    ],
)
@pytest.mark.parametrize("suffix", ["png", "gif"])
def test_shapes_on_transparency_stay_visible(tmp_path, colors, backdrop, suffix):
    icon = Image.new("RGBA", (64, 32))
    for index, color in enumerate(colors):
        ImageDraw.Draw(icon).ellipse((32 * index + 4, 4, 32 * index + 28, 28), color)
    icon.save(path := tmp_path / f"icon.{suffix}")
    wanted = Image.new("RGB", icon.size, (backdrop,) * 3)
    wanted.paste(icon, mask=icon)
    [picture] = checked(path, known_good=lambda id: True)  # as if its blank vector were cached
    for form in (path, path.read_bytes(), icon, picture, picture.location):
        assert_array_equal(pictures.open_picture(form), wanted)
    digest = pictures.content_digest(path.read_bytes())
    assert (picture.id == digest) == (backdrop == 255)
    assert pictures.open_picture(pictures.CheckedPicture(digest, str(path))).getpixel((0, 0)) == (
        255,
        255,
        255,
    )


def test_white_within_a_shape_or_as_its_fringe_keeps_the_white_backdrop():
    cutout = Image.new("RGBA", (200, 200))
    ImageDraw.Draw(cutout).ellipse((10, 10, 190, 190), "red", outline="white")
    assert pictures.open_picture(cutout).getpixel((0, 0)) == (255, 255, 255)
    ImageDraw.Draw(cutout).ellipse((10, 10, 190, 190), "white", outline="red", width=5)
    assert pictures.open_picture(cutout).getpixel((0, 0)) == (255, 255, 255)


def test_the_scans_of_a_table_share_one_scale(tmp_path, caplog):
    for level in (1000, 4000, 60_000):
        Image.fromarray(np.full((4, 4), level, np.uint16)).save(tmp_path / f"{level}.png")
    dim, bright = checked(tmp_path / "1000.png", tmp_path / "4000.png", known_good=lambda id: True)
    assert [shown(each).max() for each in (dim, bright)] == [1000 // 16, 4000 // 16]
    assert dim.id != checked(tmp_path / "1000.png")[0].id
    assert not caplog.text
    [brighter] = pictures.pictures_of(tmp_path / "60000.png", pictures.Decoding(bits=12))
    assert shown(brighter).min() == 255
    assert "up to 4,095, and anything brighter as white" in caplog.text
    checked(tmp_path / "1000.png", tmp_path / "60000.png")
    assert "nearly black: 1000.png" in caplog.text


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_picture_with_an_odd_tag_is_turned_like_any_other(orientation):
    def jpeg(*tags):
        entries = [struct.pack("<HHII", 0x0112, 3, 1, orientation), *tags]
        exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, len(entries)) + b"".join(entries)
        photos.picture().resize((24, 16)).save(file := io.BytesIO(), "JPEG", exif=exif + bytes(4))
        return file.getvalue()

    resolution_as_text = struct.pack("<HHI4s", 0x011A, 2, 3, b"72")
    upright = pictures.open_picture(jpeg(resolution_as_text))
    assert_array_equal(upright, ImageOps.exif_transpose(Image.open(io.BytesIO(jpeg()))))
    assert_array_equal(pictures.open_picture(upright), upright)


def test_the_shared_pictures_are_read(shared):
    for name in ("exif_negative_rational.jpg", "exif_text_resolution.jpg"):
        assert shown(shared / "faults" / name).shape == (64, 96, 3)
    for name in ("white_ring.png", "white_triangle.png", "phone.heic"):
        assert np.ptp(shown(shared / "faults" / name)) > 100


def test_heic_is_read_upright_or_its_plug_in_is_named(tmp_path, monkeypatch):
    pixels = np.zeros((32, 64, 3), np.uint8)
    pixels[:16, :16] = 200
    exif = Image.Exif()
    exif[0x0112] = 6
    pillow_heif.from_pillow(Image.fromarray(pixels)).save(
        path := tmp_path / "a.heic", quality=100, exif=exif.tobytes()
    )
    assert_allclose(shown(path).astype(int), np.rot90(pixels, -1), atol=10)
    (tmp_path / "cut.heic").write_bytes(path.read_bytes()[:-100])
    assert "damaged" in checked(tmp_path / "cut.heic")[0]
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    assert "HEIC picture, which needs pillow-heif" in checked(path)[0]


@pytest.mark.parametrize("progressive", [False, True])
def test_the_quick_check_of_a_jpeg_finds_a_cut_and_shrinks_nothing(tmp_path, progressive):
    noise = np.random.default_rng(0).integers(0, 256, (240, 320, 3), np.uint8)
    Image.fromarray(noise).save(path := tmp_path / "a.jpg", progressive=progressive)
    (tmp_path / "cut.jpg").write_bytes(path.read_bytes()[:-500])
    assert "damaged" in checked(tmp_path / "cut.jpg")[0]
    assert shown(path).shape == noise.shape
    [given] = pictures.pictures_of(Image.open(path), pictures.Decoding())
    assert pictures.open_picture(given).size == (320, 240)


def test_a_large_jpeg_is_decoded_at_a_reduced_size_except_in_float32(vit, tmp_path):
    tower, tags = PictureEncoder(str(vit[1]), grid=0).config, Image.Exif()
    side, tags[ExifTags.Base.Orientation] = tower.resize or tower.image_size, 6
    cells = np.random.default_rng(0).integers(0, 256, (3, 4, 3), np.uint8)
    picture = Image.fromarray(cells).resize((12 * side, 9 * side), Image.Resampling.BICUBIC)
    picture.save(path := tmp_path / "a.jpg", exif=tags)
    exact = tower.pixels(ImageOps.exif_transpose(Image.open(path)))
    np.testing.assert_array_equal(pixels_for(tower, path, "float32"), exact)
    assert 0 < np.abs(pixels_for(tower, path, "bfloat16") - exact.astype(int)).mean() < 2
    assert pictures.open_picture(path, at_least=2 * side).size == (9 * side // 4, 3 * side)
    given = Image.open(path)
    assert pictures.open_picture(given, at_least=side).size == (9 * side, 12 * side)


def test_all_bad_rows_are_listed_at_once_and_nothing_is_written(vit, tmp_path):
    photos.picture().save(tmp_path / "good.png")
    (tmp_path / "cut.png").write_bytes((tmp_path / "good.png").read_bytes()[:200])
    (tmp_path / "page.jpg").write_text("<html>Not found</html>")
    Image.new("1", (10_000, 9_000)).save(tmp_path / "huge.png")
    names = ["good.png", "cut.png", "page.jpg", "gone.png", "huge.png", "good.png"]
    rows = [[index % 5, "A dog.", name] for index, name in enumerate(names)]
    table = photos.write_csv(tmp_path / "table.csv", [["id", "sentence", "image"], *rows])
    with pytest.raises(UserError) as error:
        prepare("table", table, tmp_path / "store", Options(extractor=str(vit[1]), grid=2))
    for part in (
        "[line 3: cut.png, line 4: page.jpg] the file is damaged",
        "[line 5: gone.png] there is no such file",
        "[line 6: huge.png] the image has more than 80,000,000 pixels",
        "[line 2, line 7] the id '0' is repeated",
    ):
        assert part in str(error.value)
    assert not list((tmp_path / "store").glob("[!.]*"))


def test_an_interrupted_prepare_resumes_and_no_picture_is_computed_twice(
    vit, tmp_path, monkeypatch
):
    table = photos.color_table(tmp_path, count=11)
    shutil.copy(tmp_path / "0.png", tmp_path / "10.png")
    options, written, write = Options(extractor=str(vit[1]), grid=2), [], VectorCache.write

    def counting(self, extractor, key, values):
        written.append(key)
        if len(written) == 5:
            raise KeyboardInterrupt
        write(self, extractor, key, values)

    monkeypatch.setattr(VectorCache, "write", counting)
    with pytest.raises(KeyboardInterrupt):
        prepare("table", table, tmp_path / "resumed", options)
    prepare("table", table, tmp_path / "resumed", options)
    assert (len(written), len(set(written))) == (11, 10)
    assert not (tmp_path / "resumed/.extracted").exists()
    prepare("table", table, tmp_path / "unbroken", options)
    resumed, unbroken = (open_store(tmp_path / name) for name in ("resumed", "unbroken"))
    assert (resumed.splits, resumed.image_rows) == (unbroken.splits, unbroken.image_rows)
    assert_array_equal(resumed.images.features, unbroken.images.features)


@pytest.mark.parametrize(
    ("format", "identifier", "files"),
    [("nlvr", "7-1", ["dev-7-1-0"]), ("nlvr2", "dev-7-1-0", ["dev-7-1-img0", "dev-7-1-img1"])],
)
def test_the_corpora_take_pictures_too(vit, tmp_path, format, identifier, files):
    rows = [{"identifier": name, "sentence": "A dog."} for name in (identifier, "9" + identifier)]
    (tmp_path / "dev.json").write_text(json.dumps(rows))
    (tmp_path / "images/3").mkdir(parents=True)
    for seed, name in enumerate(files):
        photos.picture(seed=seed).save(tmp_path / f"images/3/{name}.png")
    options = Options(images=tmp_path / "images", extractor=str(vit[1]), grid=2, drop_missing=True)
    prepare(format, tmp_path, tmp_path / "store", options)
    dataset = open_store(tmp_path / "store")
    (example,) = dataset.split("dev")
    assert [epath.Path(dataset.pictures[image]).stem for image in example.images] == files
