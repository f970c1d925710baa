"""EXIF, XMP and IPTC between the formats that hold them."""

import io
import struct
from pathlib import Path

import numpy as np
import pytest
import tifffile
from format_helpers import (
    CAR_OPTIONS,
    COPY_OPTIONS,
    IPTC_RECORDS,
    make_png,
    make_smooth_image,
    make_thumbnail,
    make_xmp,
)
from PIL import ExifTags, Image, IptcImagePlugin, PngImagePlugin
from PIL.TiffImagePlugin import IFDRational

from restore_cli.io.drivers.tiff import writer

SUFFIXES = ["jpg", "png", "webp", "tif"]
IMAGE = Image.fromarray(make_smooth_image((16, 24, 3), "u1"))
Tag = ExifTags.Base


def make_segment(marker, data):
    return struct.pack(">HH", marker, len(data) + 2) + data


def make_resource(identifier, data):
    return b"8BIM" + struct.pack(">HHI", identifier, 0, len(data)) + data + bytes(len(data) % 2)


@pytest.mark.parametrize("suffix", [*SUFFIXES, "bigtiff"])
def test_exif_directories_and_xmp_survive_both_directions(run_cli, monkeypatch, suffix):
    if suffix == "bigtiff":
        monkeypatch.setattr(writer, "MAX_CLASSIC_BYTES", 0)
        suffix = "tif"
    exif, gps = Image.Exif(), {1: "N", 2: (48.0, 51.0, 30.5)}
    camera = {Tag.ExposureTime: IFDRational(1, 250), Tag.MakerNote: b"opaque bytes"}
    exif.update({Tag.Copyright: "Example", Tag.Make: "Maker", Tag.ImageDescription: "A view"})
    exif.get_ifd(ExifTags.IFD.Exif).update(camera)
    exif.get_ifd(ExifTags.IFD.GPSInfo).update(gps)
    IMAGE.save("in.jpg", exif=exif, xmp=make_xmp())
    run_cli(f"degrade in.jpg -o middle.{suffix} {COPY_OPTIONS} --strict")
    run_cli(f"degrade middle.{suffix} -o out.jpg {COPY_OPTIONS} --strict")
    if suffix == "tif":
        with tifffile.TiffFile("middle.tif") as file:
            assert file.pages.first.tags["ExifTag"].value["ExposureTime"] == (1, 250)
    for path in ["out.jpg"] + [f"middle.{suffix}"] * (suffix != "tif"):
        with Image.open(path) as image:
            actual = image.getexif()
            assert all(actual[code] == exif[code] for code in exif)
            assert actual.get_ifd(ExifTags.IFD.Exif) == camera
            assert actual.get_ifd(ExifTags.IFD.GPSInfo) == gps
            assert image.info["xmp"] == make_xmp()


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
def test_iptc_survives_without_photoshops_thumbnail(run_cli, suffix):
    block = make_resource(0x040C, make_thumbnail()) + make_resource(0x0404, IPTC_RECORDS)
    IMAGE.save("in.jpg", extra=make_segment(0xFFED, b"Photoshop 3.0\0" + block))
    run_cli(f"degrade in.jpg -o middle.{suffix} {COPY_OPTIONS} --strict")
    run_cli(f"degrade middle.{suffix} -o out.jpg {COPY_OPTIONS} --strict")
    with Image.open("out.jpg") as image:
        assert IptcImagePlugin.getiptcinfo(image)[2, 116] == b"Example"
    assert make_thumbnail() not in Path("out.jpg").read_bytes()


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_thumbnails_of_the_input_are_removed(run_cli, suffix):
    thumbnail = make_thumbnail()
    directories = struct.pack("<IH HHII I", 8, 1, 274, 3, 1, 1, 26)
    directories += struct.pack("<H HHII HHII I", 2, 513, 4, 1, 56, 514, 4, 1, len(thumbnail), 0)
    xmp = make_xmp(elements=b"<xmp:Thumbnails><rdf:Alt>PREVIEW</rdf:Alt></xmp:Thumbnails>")
    IMAGE.save("in.jpg", exif=b"Exif\0\0II*\0" + directories + thumbnail, xmp=xmp)
    run_cli(f"degrade in.jpg -o out.{suffix} --strict")
    assert thumbnail[-100:] not in Path(f"out.{suffix}").read_bytes()
    with Image.open(f"out.{suffix}") as image:
        assert not image.getexif().get_ifd(ExifTags.IFD.IFD1)
        assert image.info["xmp"] == make_xmp()


def test_rotation_updates_dimensions_and_keeps_the_offset_of_the_maker_note(run_cli):
    exif = Image.Exif()
    exif.update({Tag.Orientation: 6, Tag.XResolution: 100.0, Tag.YResolution: 200.0})
    exif.get_ifd(ExifTags.IFD.Exif).update({40962: 24, 40963: 16, Tag.MakerNote: b"opaque bytes"})
    template = b'tiff:Orientation="%d" exif:PixelXDimension="%d"'
    IMAGE.save("in.jpg", exif=exif, xmp=make_xmp(template % (6, 24)))
    run_cli(f"degrade in.jpg -o out.jpg {COPY_OPTIONS} --strict")
    with Image.open("out.jpg") as image:
        actual, camera = image.getexif(), image.getexif().get_ifd(ExifTags.IFD.Exif)
        assert image.size == (camera[40962], camera[40963]) == (16, 24)
        assert [actual[Tag.Orientation], actual[Tag.XResolution]] == [1, 200]
        assert image.info["xmp"] == make_xmp(template % (1, 16))
        assert image.info["exif"].index(b"opaque") == exif.tobytes().index(b"opaque")


def test_rotated_tiff_swaps_its_resolution(run_cli):
    tifffile.imwrite(
        "in.tif", np.asarray(IMAGE), resolution=(100, 200), extratags=[(274, "H", 1, 6)]
    )
    run_cli(f"degrade in.tif -o out.tif {COPY_OPTIONS} --strict")
    with tifffile.TiffFile("out.tif") as file:
        assert (file.pages.first.shape, file.pages.first.resolution) == ((24, 16, 3), (200, 100))


def test_gain_map_and_additional_frames_are_named(run_cli):
    directory = b"<Container:Directory><rdf:Seq/></Container:Directory>"
    xmp = make_xmp(b'xmp:Rating="5" hdrgm:Version="1.0"', directory)
    IMAGE.save("in.jpg", "MPO", save_all=True, append_images=[IMAGE], xmp=xmp)
    errors = run_cli(f"restore in.jpg -o out.jpg {CAR_OPTIONS} --strict", status=3).stderr
    assert "MPO frames" in errors
    assert "gain map" in errors
    with Image.open("out.jpg") as image:
        assert image.info["xmp"] == make_xmp()


def test_comment_and_text_stay_in_their_own_format(run_cli):
    text = PngImagePlugin.PngInfo()
    text.add_text("Author", "Example")
    IMAGE.save("in.png", pnginfo=text)
    IMAGE.save("in.jpg", comment="Example")
    for own, other, name in (("png", "jpg", "PNG text"), ("jpg", "png", "JPEG comment")):
        run_cli(f"degrade in.{own} -o out.{own} {COPY_OPTIONS} --strict")
        assert b"Example" in Path(f"out.{own}").read_bytes()
        assert name in run_cli(f"degrade in.{own} -o out.{other} {COPY_OPTIONS}").stderr


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
@pytest.mark.parametrize("exif", [b"garbage!", b"II*\0\xff\xff\0\0", b"MM\0*\0\0\0\x08\x7f\xff"])
def test_malformed_exif_gives_a_warning(run_cli, suffix, exif):
    buffer = io.BytesIO()
    IMAGE.save(buffer, suffix.replace("jpg", "jpeg"), exif=b"Exif\0\0" + exif)
    Path(f"in.{suffix}").write_bytes(buffer.getvalue())
    report = run_cli(f"restore in.{suffix} -o out.{suffix} {CAR_OPTIONS} --json").report
    assert report["warnings"] == ["the EXIF is malformed, and was ignored"]


@pytest.mark.parametrize("chunk", [{"iCCP": b"name\0\0garbage"}, {"pHYs": b"short"}], ids=str)
def test_malformed_png_chunk_gives_a_warning(run_cli, chunk):
    Path("in.png").write_bytes(make_png(2, 1, 8, 0, [b"\5\6"], **chunk))
    errors = run_cli(f"degrade in.png -o out.npy {COPY_OPTIONS}").stderr
    assert f"{next(iter(chunk))} chunk is malformed" in errors
    assert np.load("out.npy").tolist() == [[5, 6]]


def test_metadata_beyond_a_formats_limits_is_named(run_cli):
    exif = Image.Exif()
    exif[Tag.ImageDescription] = "x" * 70_000
    IMAGE.save("in.png", exif=exif, dpi=(1e5, 1e5))
    errors = run_cli(f"degrade in.png -o out.jpg {COPY_OPTIONS}").stderr
    assert "more than a segment holds); the resolution" in errors
