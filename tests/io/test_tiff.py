"""TIFF tags, alpha and compression, and the OME, ImageJ and GeoTIFF variants."""

import logging
from pathlib import Path

import numpy as np
import pytest
import tifffile
from astropy.io import fits
from format_helpers import (
    CAR_OPTIONS,
    COPY_OPTIONS,
    CROP_OPTIONS,
    make_samples,
    make_smooth_image,
    read_eager_and_lazy,
)
from PIL import Image

from restore_cli.engine.core.raster import AxisSpacing
from restore_cli.io import images
from restore_cli.io.drivers.tiff import writer

IMAGE = make_smooth_image((30, 34))
LUT = np.tile(np.arange(256, dtype="u1")[::-1], (3, 1))
COPY = f"degrade in.tif -o out.tif {COPY_OPTIONS} --strict"


def read_tags(path):
    with tifffile.TiffFile(path) as file:
        return {tag.code: tag.value for tag in file.pages.first.tags}


def read_ome(path):
    return tifffile.xml2dict(tifffile.tiffcomment(path))["OME"]


def read_imagej(path):
    with tifffile.TiffFile(path) as file:
        return file.imagej_metadata


@pytest.mark.parametrize(
    ("extrasamples", "options", "is_restored"),
    [
        (["unspecified"], "", [True] * 4),
        (["unassalpha"], "", [True] * 3 + [False]),
        (["unspecified", "assocalpha"], "", [True] * 4 + [False]),
        (["unassalpha"], "--axes zyx", [True] * 4),
    ],
)
def test_alpha_is_only_what_the_file_declares(run_cli, extrasamples, options, is_restored):
    bands = np.stack([IMAGE] * len(is_restored))
    tifffile.imwrite("in.tif", bands, photometric="rgb", planarconfig=2, extrasamples=extrasamples)
    run_cli(f"restore in.tif -o out.tif {CAR_OPTIONS} {options} --strict")
    assert (tifffile.imread("out.tif") != bands).any((1, 2)).tolist() == is_restored
    assert images.read_header("out.tif").has_alpha != is_restored[-1]


def test_fourth_band_is_not_written_as_alpha(run_cli):
    tifffile.imwrite("in.tif", np.dstack([IMAGE] * 4), photometric="rgb", extrasamples=[0])
    assert "not alpha" in run_cli(f"restore in.tif -o out.png {CAR_OPTIONS}", status=1).stderr


@pytest.mark.parametrize("compression", ["lzw", "zlib", "zstd", "packbits"])
@pytest.mark.parametrize(("dtype", "byteorder"), [("u2", ">"), ("u2", "<"), ("f4", "<")])
def test_compression_is_kept_and_libtiff_decodes_it(run_cli, compression, dtype, byteorder):
    pixels, predictor = make_smooth_image((300, 500), dtype), compression != "packbits"
    tifffile.imwrite(
        "in.tif", pixels, compression=compression, predictor=predictor, byteorder=byteorder
    )
    run_cli(COPY)
    before, after = read_tags("in.tif"), read_tags("out.tif")
    assert (after[259], after.get(317)) == (before[259], before.get(317))
    with Image.open("out.tif") as image:
        assert np.array_equal(image, pixels)


@pytest.mark.parametrize("suffix", ["tif", "ome.tif"])
@pytest.mark.parametrize("options", [{"compression": "lzw"}, {"tile": (16, 32)}], ids=str)
@pytest.mark.parametrize("axes", ["YXS", "YXQ", "ZYX"])
def test_last_axis_of_length_1(run_cli, suffix, options, axes):
    pixels = make_samples((20, 40, 1), "u2")
    tifffile.imwrite("in.tif", pixels, metadata={"axes": axes}, **options)
    run_cli(f"degrade in.tif -o out.{suffix} {COPY_OPTIONS} --strict")
    assert np.array_equal(read_eager_and_lazy(f"out.{suffix}").squeeze(), pixels.squeeze())


def test_lossy_compression_is_replaced_with_a_warning(run_cli):
    tifffile.imwrite("in.tif", make_smooth_image((32, 32, 3), "u1"), compression="jpeg")
    assert "JPEG compression" in run_cli(COPY, status=3).stderr
    assert np.array_equal(tifffile.imread("out.tif"), tifffile.imread("in.tif"))


@pytest.mark.parametrize("kind", ["shaped", "imagej"])
def test_large_file_is_bigtiff_unless_imagej_must_read_it(run_cli, monkeypatch, kind):
    monkeypatch.setattr(writer, "MAX_CLASSIC_BYTES", 1000)
    stack = make_samples((5, 20, 21), "u2")
    tifffile.imwrite("in.tif", stack, kind=kind, metadata={"axes": "ZYX"})
    run_cli(COPY)
    with tifffile.TiffFile("out.tif") as file:
        assert file.is_bigtiff == (kind != "imagej")
    assert np.array_equal(read_eager_and_lazy("out.tif"), stack)


def test_descriptions_and_private_tags_are_kept(run_cli):
    tags = [(65000, "2I", 2, (1, 3, 5, 7)), (65001, "d", 1, 0.25), (33432, "s", 0, "©".encode())]
    tifffile.imwrite("in.tif", IMAGE, description="2 µm".encode(), metadata=None, extratags=tags)
    run_cli(COPY)
    before, after = read_tags("in.tif"), read_tags("out.tif")
    assert all(after[code] == before[code] for code in (270, 65000, 65001, 33432))
    tifffile.imwrite(
        "in.tif",
        np.stack([[IMAGE] * 2] * 3),
        description="text",
        metadata={"axes": "TCYX", "well": "A1"},
    )
    run_cli(COPY)
    with tifffile.TiffFile("out.tif") as file:
        assert (file.series[0].axes, file.shaped_metadata[0]["well"]) == ("TCYX", "A1")
        assert file.pages.first.description == "text"


def test_tags_that_cannot_be_carried_are_named(run_cli):
    with tifffile.TiffWriter("in.tif") as file:
        for name in "ab":
            tags = [(285, "s", 0, name), (37724, 7, None, b"layers with the original pixels")]
            file.write(IMAGE, metadata=None, extratags=tags)
    assert "ImageSourceData; the tags of the pages after" in run_cli(COPY, status=3).stderr
    assert b"original pixels" not in Path("out.tif").read_bytes()


def test_images_of_different_shapes_stay_separate(run_cli):
    for pixels in (IMAGE, IMAGE[:20]):
        tifffile.imwrite("in.tif", pixels, append=True)
    run_cli(COPY)
    assert np.array_equal(tifffile.imread("out.tif", series=1), IMAGE[:20])
    run_cli(f"degrade in.tif -o out.fits {COPY_OPTIONS} --strict")
    assert np.array_equal(fits.getdata("out.fits", "SCI", 2), IMAGE[:20])


def test_geotiff_coordinates_follow_a_crop(run_cli):
    statistics = (
        '<GDALMetadata><Item name="STATISTICS_MEAN">3</Item><Item name="A">b</Item></GDALMetadata>'
    )
    tags = [
        (33550, "d", 3, (10, 20, 0)),
        (33922, "d", 6, (0, 0, 0, 5e5, 4e6, 0)),
        (34735, "H", 8, (1, 1, 0, 1, 3072, 0, 1, 32633)),
        (42112, "s", 0, statistics),
    ]
    tifffile.imwrite("in.tif", IMAGE, extratags=tags)
    run_cli(f"degrade in.tif -o out.tif {CROP_OPTIONS} --strict")
    after = read_tags("out.tif")
    assert after[33922] == (0, 0, 0, 5e5 + 20, 4e6 - 40, 0)
    assert after[34735] == tags[2][3]
    assert after[42112] == '<GDALMetadata><Item name="A">b</Item></GDALMetadata>'


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("-9999", -9999),
        ("nan", None),
        ("-3.40282e+38", np.finfo("f4").min),
        ("0.1", np.float32(0.1)),
    ],
)
def test_nodata_is_read_as_the_samples_store_it(run_cli, text, expected):
    tifffile.imwrite("in.tif", IMAGE.astype("f4"), extratags=[(42113, "s", 0, text)])
    assert images.read_header("in.tif").metadata.nodata == (expected and float(expected))


def test_imagej_calibration_and_display_tables_are_kept(run_cli):
    metadata = {"cf": 0, "c0": -32768.0, "c1": 1.0, "finterval": 30, "tunit": "min", "unit": "um"}
    stack = np.stack([[IMAGE] * 2] * 3)
    options = {"axes": "TCYX", "LUTs": [LUT, LUT], "Info": "é", **metadata}
    tifffile.imwrite("in.tif", stack, imagej=True, resolution=(8, 4), metadata=options)
    header = images.read_header("in.tif")
    assert (header.axes, header.metadata.channel_axis) == ("ttyx", 1)
    assert header.metadata.spacing == ((30, "min"), None, (0.25, "um"), (0.125, "um"))
    for option in ("", "--dtype float64", "--axes tcyx"):
        is_float = "float" in option
        errors = run_cli(f"{COPY} {option}", status=3 * is_float).stderr
        assert ("ImageJ ignores" in errors) == is_float
        np.testing.assert_equal(read_imagej("out.tif"), read_imagej("in.tif"))
        assert np.array_equal(tifffile.imread("out.tif"), stack)
    assert "calibration" in run_cli(f"{COPY} --range 0:255", status=3).stderr
    assert "c0" not in read_imagej("out.tif")


def test_imagej_inverting_table_does_not_change_values(run_cli):
    options = {"photometric": "miniswhite", "description": "ImageJ=1.54f\n", "metadata": None}
    tifffile.imwrite("in.tif", IMAGE, **options)
    run_cli(COPY)
    assert np.array_equal(read_eager_and_lazy("out.tif"), IMAGE)
    assert read_tags("out.tif")[262] == tifffile.PHOTOMETRIC.MINISWHITE


@pytest.mark.parametrize("kind", ["imagej", "ome"])
def test_palette_of_measured_values_is_only_a_display_table(run_cli, kind):
    stack, colormap = make_samples((5, 8, 9), "u1"), LUT * np.uint16(257)
    tifffile.imwrite("in.tif", stack, kind=kind, colormap=colormap, metadata={"axes": "ZYX"})
    for option in ("", "--dtype float32"):
        run_cli(f"{COPY} {option}")
        assert np.array_equal(read_eager_and_lazy("out.tif"), stack)
        assert np.array_equal(read_tags("out.tif")[320], colormap)


@pytest.mark.parametrize("kind", ["imagej", "ome"])
def test_crop_of_a_volume_updates_the_plane_count(run_cli, kind):
    metadata = {"Labels": list("abcdefghijklmn"), "Info": "text", "xorigin": 5}
    metadata = metadata if kind == "imagej" else {"Plane": {"DeltaT": list(range(14))}}
    stack = make_samples((7, 2, 12, 13), "u2")
    tifffile.imwrite("in.tif", stack, kind=kind, metadata={"axes": "ZCYX", **metadata})
    np.save("psf.npy", np.ones((3, 5, 5)))
    run_cli("degrade in.tif -o out.tif --psf psf.npy --boundary crop")
    with tifffile.TiffFile("out.tif") as file:
        assert (file.series[0].kind, file.series[0].shape) == (kind, (5, 2, 8, 9))
    if kind == "imagej":
        actual = read_imagej("out.tif")
        assert [actual.get(key) for key in metadata] == [None, "text", 3]
    else:
        planes = read_ome("out.tif")["Image"]["Pixels"]["Plane"]
        assert [(p["TheZ"], p["DeltaT"]) for p in planes] == [(i // 2, i + 2) for i in range(10)]


@pytest.fixture
def positions(run_cli):
    """Write in.tif: two OME images of one shape, with different pixel sizes."""
    stacks = [factor * make_smooth_image((2, 3, 2, 20, 22)) for factor in (1, 2)]
    channels = {"Name": ["DAPI", "µGFP"], "EmissionWavelength": [460, 510], "Color": [255, -1]}
    with tifffile.TiffWriter("in.tif", ome=True) as file:
        for stack, size in zip(stacks, (0.4, 0.1), strict=True):
            planes = {"DeltaT": list(range(12))}
            metadata = {
                "axes": "TZCYX",
                "PhysicalSizeX": size,
                "Channel": channels,
                "Plane": planes,
            }
            file.write(stack, metadata=metadata)
    return stacks


def test_ome_series_keep_their_own_metadata(run_cli, positions):
    run_cli(f"{COPY} --dtype float32")
    for index, expected in enumerate(read_ome("in.tif")["Image"]):
        actual = read_ome("out.tif")["Image"][index]
        assert actual["Pixels"] == expected["Pixels"] | {"Type": "float"}
        assert np.array_equal(tifffile.imread("out.tif", series=index), positions[index])
    run_cli(f"{COPY} --series 1")
    assert read_ome("out.tif")["Image"]["Pixels"]["PhysicalSizeX"] == 0.1
    assert np.array_equal(tifffile.imread("out.tif"), positions[1])
    header = images.read_header("out.tif")
    assert (header.axes, header.metadata.channel_axis) == ("tztyx", 2)
    assert header.metadata.spacing[-1] == AxisSpacing(0.1, "µm")
    assert "from 0 to 1" in run_cli(f"{COPY} --series 2", status=1).stderr


def write_two_file_ome(layout):
    """Write in.tif and other.tif, which hold one image's two planes or two images."""
    blocks = [
        f'<TiffData FirstZ="{index * (layout == "planes")}" IFD="0" PlaneCount="1">'
        f'<UUID FileName="{name}">urn:uuid:{index}</UUID></TiffData>'
        for index, name in enumerate(["in.tif", "other.tif"])
    ]
    elements = "".join(
        f'<Image ID="Image:{index}"><Pixels ID="Pixels:{index}" DimensionOrder="XYZCT" '
        f'Type="uint16" SizeX="34" SizeY="30" SizeC="1" SizeT="1" SizeZ="{len(group)}">'
        f"{''.join(group)}</Pixels></Image>"
        for index, group in enumerate([blocks] if layout == "planes" else [blocks[:1], blocks[1:]])
    )
    for index, name in enumerate(["in.tif", "other.tif"]):
        namespace = "http://www.openmicroscopy.org/Schemas/OME/2016-06"
        xml = f'<OME xmlns="{namespace}" UUID="urn:uuid:{index}">{elements}</OME>'
        tifffile.imwrite(name, IMAGE + index, description=xml, metadata=None)


@pytest.mark.parametrize(("layout", "last_series"), [("planes", "0"), ("images", "1")])
def test_ome_companion_file_is_read_or_reported_missing(run_cli, layout, last_series):
    write_two_file_ome(layout)
    assert np.array_equal(
        read_eager_and_lazy("in.tif", last_series).reshape(-1, 30, 34)[-1], IMAGE + 1
    )
    run_cli(COPY)
    assert "holds planes of the input" in run_cli("degrade in.tif -o other.tif", status=2).stderr
    Path("other.tif").unlink()
    assert np.array_equal(
        read_eager_and_lazy("out.tif", last_series).reshape(-1, 30, 34)[-1], IMAGE + 1
    )
    assert "other.tif, which is missing" in run_cli(COPY, status=1).stderr
    run_cli(f"{COPY} --series 0", status=int(layout == "planes"))


def test_ome_suffix_creates_ome_xml_with_the_spacing(run_cli):
    metadata = {"axes": "TZCYX", "spacing": 0.3, "unit": "micron", "finterval": 30, "tunit": "min"}
    stack = make_samples((2, 3, 2, 8, 9), "u2")
    tifffile.imwrite("in.tif", stack, imagej=True, resolution=(8, 4), metadata=metadata)
    assert "ImageJ metadata" in run_cli(f"degrade in.tif -o out.ome.tif {COPY_OPTIONS}").stderr
    expected = {"PhysicalSizeX": 0.125, "PhysicalSizeY": 0.25, "PhysicalSizeZ": 0.3}
    expected |= {"PhysicalSizeZUnit": "µm", "TimeIncrement": 30, "TimeIncrementUnit": "min"}
    assert read_ome("out.ome.tif")["Image"]["Pixels"].items() >= expected.items()
    assert np.array_equal(tifffile.imread("out.ome.tif"), stack)


def test_reading_leaves_the_libraries_as_they_were(run_cli):
    tifffile.imwrite("in.tif", IMAGE)
    Image.fromarray(IMAGE.astype("u1")).save("in.jpg")
    for path in ("in.tif", "in.jpg"):
        images.read_image(path)
    logger = logging.getLogger("tifffile")
    assert (logger.propagate, logger.filters, logger.handlers) == (True, [], [])
    assert Image.MAX_IMAGE_PIXELS is not None


def test_pyramid_keeps_its_base_level_with_a_warning(run_cli):
    with tifffile.TiffWriter("in.tif", ome=True) as file:
        file.write(IMAGE, subifds=1, tile=(16, 16))
        file.write(IMAGE[::2, ::2], subfiletype=1, tile=(16, 16))
    assert "reduced-resolution levels" in run_cli(COPY, status=3).stderr
    assert np.array_equal(read_eager_and_lazy("out.tif"), IMAGE)


@pytest.mark.parametrize(
    "options",
    [
        {"software": "SI.version = 1", "description": "state.configPath = 1"},
        {"extratags": [(33445, "I", 1, 2), (33446, "2I", 1, (1, 4))]},
    ],
    ids=["scanimage", "mdgel"],
)
def test_vendor_file_keeps_its_values_and_names_its_metadata(run_cli, options):
    stack = np.stack([IMAGE] * 8) if "software" in options else IMAGE
    tifffile.imwrite("in.tif", stack, metadata=None, **options)
    assert "the vendor's metadata" in run_cli(COPY, status=3).stderr
    with tifffile.TiffFile("in.tif") as file:
        assert np.array_equal(tifffile.imread("out.tif"), file.series[0].asarray())
