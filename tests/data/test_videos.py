"""Which frames a video gives, and which files are refused."""

import io
import sys
from fractions import Fraction

import av
import numpy as np
import pytest
from etils import epath
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from mixmatch_jax.data.encoders import decode_picture
from mixmatch_jax.data.media import pictures, videos
from mixmatch_jax.errors import UserError
from tests import photos
from tests.clips import gray_frames, panning_frames, write_clip, write_sound


def checked(path, count=4):
    found, causes, _ = pictures.checked_files([path := epath.Path(path)], pictures.Decoding(count))
    return found.get(path) or causes[path]


def numbers(frames):
    """Each frame's position in a clip of `gray_frames`, read from its grey level."""
    return [round(np.mean(pictures.open_picture(frame)) / 10) for frame in frames]


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.mp4", "libx264", {}),
        ("a.mov", "libx264", {"g": "5", "bf": "3"}),
        ("a.mkv", "libx264", {"g": "5"}),
        ("a.webm", "libvpx-vp9", {"deadline": "realtime"}),
        ("a.avi", "mpeg4", {"bf": "2", "g": "8", "qmin": "1", "qmax": "1"}),
        ("b.avi", "libx264", {"g": "5"}),
    ],
)
def test_frames_are_the_middles_of_equal_parts(tmp_path, name, codec, options):
    path = write_clip(tmp_path / name, gray_frames(20), codec=codec, options=options)
    path = path.rename(tmp_path / "any name.jpg")
    assert numbers(checked(path)) == [2, 7, 12, 17]
    assert numbers(pictures.pictures_of(path.read_bytes(), pictures.Decoding(4))) == [2, 7, 12, 17]
    assert numbers(checked(path, 20)) == list(range(20))


OPEN_GOP = {"x264-params": "keyint=12:open-gop=1:scenecut=0:b-adapt=0:bframes=4"}
INTRA_REFRESH = {"x264-params": "keyint=8:intra-refresh=1:scenecut=0"}


def check_against_playing_it_through(path, step=1):
    with av.open(str(path)) as container:
        played = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
    with open(path, "rb") as file:
        times = videos.frame_times(file, len(played))
        for time, wanted in list(zip(times, played, strict=True))[::step]:
            assert_array_equal(videos.frame_at(file, time), wanted, err_msg=str(time))


@pytest.mark.parametrize(
    ("name", "codec", "rate", "options"),
    [
        ("a.mp4", "libx265", 2, {"x265-params": "keyint=12:log-level=none:pools=none"}),
        ("a.avi", "mpeg4", 2, {"bf": "2", "g": "8"}),
        *((name, "libx264", 10, OPEN_GOP) for name in ("a.mp4", "a.mkv", "a.avi")),
        *((name, "libx264", 10, INTRA_REFRESH) for name in ("a.mp4", "a.avi")),
    ],
)
def test_seeking_gives_the_frame_that_playing_does(tmp_path, name, codec, rate, options):
    path = write_clip(tmp_path / name, panning_frames(64), codec=codec, rate=rate, options=options)
    check_against_playing_it_through(path)


def test_the_shared_open_gop_video_is_read(shared):
    check_against_playing_it_through(shared / "faults/open_gop.mp4", step=7)


@pytest.mark.parametrize("options", [OPEN_GOP, INTRA_REFRESH])
def test_damage_after_a_seek_is_still_refused(tmp_path, options):
    path = write_clip(tmp_path / "a.mp4", panning_frames(64), options=options)
    content = bytearray(path.read_bytes())
    with av.open(str(path)) as container:
        key = [p for p in container.demux() if p.is_keyframe and p.pts * p.time_base <= 3.2][-1]
    content[key.pos + key.size // 2 : key.pos + key.size + 8] = bytes(key.size - key.size // 2 + 8)
    path.write_bytes(content)
    assert checked(path, 1) == "the video is damaged or cut short"


def write_animation(path, levels=(0, 10, 20, 30), **settings):
    first, *others = (Image.new("RGB", (16, 16), (level,) * 3) for level in levels)
    first.save(path, save_all=True, append_images=others, lossless=True, **settings)
    return path


@pytest.mark.parametrize("suffix", ["gif", "webp", "png"])
def test_an_animation_is_a_video_and_needs_no_pyav(tmp_path, monkeypatch, suffix):
    monkeypatch.setitem(sys.modules, "av", None)
    path = write_animation(tmp_path / f"a.{suffix}", duration=[50, 400, 150, 200])
    frames = checked(path)  # at 100, 300, 500 and 700 ms
    assert numbers(frames) == numbers(frame.location for frame in frames) == [1, 1, 2, 3]
    assert pictures.content_digest(path.read_bytes()) not in {frame.id for frame in frames}
    image = Image.open(io.BytesIO(path.read_bytes()))
    for item in (path, path.read_bytes(), image, image):
        assert numbers(pictures.pictures_of(item, pictures.Decoding(4))) == [1, 1, 2, 3]
        assert numbers(pictures.pictures_of(item, pictures.Decoding.recorded_in({}))) == [0]


def test_animations_without_durations_with_a_still_or_cut_short(tmp_path):
    assert numbers(checked(write_animation(tmp_path / "a.gif"))) == [0, 1, 2, 3]
    assert numbers(checked(write_animation(tmp_path / "a.png", default_image=True), 3)) == [1, 2, 3]
    with Image.open(write_animation(tmp_path / "still.gif", [30])) as still:
        still.load()
    assert numbers(pictures.pictures_of(still, pictures.Decoding())) == [3]
    first, *others = map(Image.fromarray, noise(4))
    first.save(path := tmp_path / "cut.gif", save_all=True, append_images=others)
    path.write_bytes(path.read_bytes()[:-500])
    assert "damaged" in checked(path)


def test_frames_are_spaced_by_time_and_not_by_number(tmp_path):
    times = [30, 31, 32, 33, 34, 35, 45, 49]  # the parts' middles are at 32.5, 37.5, 42.5 and 47.5
    for name in ("a.mp4", "a.mkv"):
        path = write_clip(tmp_path / name, gray_frames(8), times=times, options={"bf": "0"})
        assert numbers(checked(path)) == [2, 5, 5, 6]


def test_a_trimmed_video_shows_none_of_its_hidden_frames(tmp_path):
    path = write_clip(tmp_path / "a.mp4", gray_frames(20), times=range(-8, 12))
    assert numbers(checked(path)) == [9, 12, 15, 18]


@pytest.mark.parametrize(("length", "wanted"), [(1, [0, 0, 0, 0]), (2, [0, 0, 1, 1])])
def test_a_short_clip_repeats_its_frames(tmp_path, length, wanted):
    frames = checked(write_clip(tmp_path / "a.mp4", gray_frames(length)))
    assert numbers(frames) == wanted
    assert len({frame.id for frame in frames}) == length


@pytest.mark.parametrize("degrees", [0, 90, 180, -90])
@pytest.mark.parametrize("mirrored", [False, True])
def test_a_frame_is_turned_as_the_file_says(tmp_path, degrees, mirrored):
    pixels = np.zeros((32, 48, 3), np.uint8)
    pixels[:16, :16] = 200

    def turned(stream):
        stream.set_display_rotation(degrees, hflip=mirrored)

    [frame] = checked(write_clip(tmp_path / "a.mp4", [pixels], prepare=turned), 1)
    wanted = np.rot90(pixels, degrees // 90)[:, :: -1 if mirrored else 1]
    assert_allclose(np.asarray(pictures.open_picture(frame), int), wanted, atol=20)


def test_wide_pixels_and_ten_bits(tmp_path):
    def as_a_camera_saves(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(4, 3)
        stream.pix_fmt = "yuv420p10le"
        context = stream.codec_context
        context.colorspace, context.color_primaries, context.color_trc = 9, 9, 18  # HDR, as HLG

    path = write_clip(tmp_path / "a.mov", gray_frames(11)[-1:], prepare=as_a_camera_saves)
    [frame] = checked(path, 1)
    assert (pictures.open_picture(frame).size, numbers([frame])) == ((64, 32), [10])


def noise(count):
    return list(np.random.default_rng(0).integers(0, 255, (count, 32, 48, 3), np.uint8))


@pytest.mark.parametrize("name", ["a.mp4", "fast.mp4", "a.mkv", "a.avi"])
@pytest.mark.parametrize("kept", [0.02, 0.7])
def test_a_download_that_broke_off_is_refused(tmp_path, name, kept):
    muxer = {"movflags": "faststart"} if name == "fast.mp4" else {}
    path = write_clip(tmp_path / name, noise(40), muxer=muxer)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    assert checked(path) == "the video is damaged or cut short"


def test_damage_inside_is_not_painted_over(tmp_path):
    content = bytearray(write_clip(tmp_path / "a.mp4", noise(20)).read_bytes())
    content[2000:6000] = bytes(4000)
    (tmp_path / "a.mp4").write_bytes(content)
    assert checked(tmp_path / "a.mp4") == "the video is damaged or cut short"


def test_sound_and_playlists_are_no_videos(tmp_path):
    assert "only sound" in checked(write_sound(tmp_path / "song.mp4"))
    clip = write_clip(tmp_path / "a.ts", gray_frames(4))
    playlists = {
        "list.m3u8": f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:0.4,\n{clip}\n#EXT-X-ENDLIST\n",
        "list.mp4": "ffconcat version 1.0\nfile a.ts\n",
    }
    for name, text in playlists.items():
        (tmp_path / name).write_text(text)
        assert "not one of JPEG" in checked(tmp_path / name)
        with pytest.raises(ValueError, match="not one of JPEG"):
            pictures.open_picture(f"{tmp_path / name}#t=0.000000")


def test_an_avif_picture_is_no_video(tmp_path):
    photos.picture().save(tmp_path / "a.avif")
    assert [each.location for each in checked(tmp_path / "a.avif")] == [str(tmp_path / "a.avif")]


@pytest.mark.parametrize(
    ("limit", "value", "message"),
    [
        ("MAX_BYTES", 100, "larger than"),
        ("MAX_PIXELS", 32 * 48 - 1, "pixels; scale it down"),
        ("MAX_FRAMES_IN_FILE", 19, "more than 19 frames"),
        ("MAX_PIXELS_FROM_A_KEY_FRAME", 19 * 32 * 48, "key frames are too far apart"),
    ],
)
def test_limits_need_no_decoding(tmp_path, monkeypatch, limit, value, message):
    path = write_clip(tmp_path / "a.mp4", gray_frames(20), options={"sc_threshold": "0"})
    monkeypatch.setattr(videos, limit, value)
    monkeypatch.delattr(videos, "frame_at")
    assert message in checked(path)
    with pytest.raises(ValueError, match=message):
        pictures.pictures_of(path.read_bytes(), pictures.Decoding(4))


def test_without_pyav_the_extra_is_named(tmp_path, monkeypatch):
    path = write_clip(tmp_path / "a.mp4", gray_frames(2))
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(UserError, match=r"mixmatch_jax\[video\]"):
        checked(path)


def test_a_stored_file_that_has_changed_or_is_gone_is_refused(tmp_path):
    photos.picture((100, 100, 100)).save(photo := tmp_path / "a.png")
    clip = write_clip(tmp_path / "a.mp4", gray_frames(20))
    stored = [each for path in (photo, clip) for each in checked(path, 1)]
    assert [round(np.mean(decode_picture(each)) / 10) for each in stored] == [10, 10]
    photos.picture(seed=1).save(photo)
    write_clip(clip, gray_frames(20, step=5))
    for each in stored:
        with pytest.raises(UserError, match="has changed since"):
            decode_picture(each)
    for path, each in zip((photo, clip), stored, strict=True):
        path.unlink()
        with pytest.raises(UserError, match="no such file"):
            decode_picture(each)


def test_tags_that_are_not_in_utf8_do_no_harm(tmp_path):
    content = write_clip(tmp_path / "a.avi", gray_frames(20)).read_bytes()
    assert b"ISFT" in content and b"Lavf" in content  # the tag that names the program
    (tmp_path / "b.avi").write_bytes(content.replace(b"Lavf", "café".encode("latin-1")))
    assert numbers(checked(tmp_path / "b.avi")) == [2, 7, 12, 17]
