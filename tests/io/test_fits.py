"""FITS structure, coordinates, compression and checksums."""

import bz2
from pathlib import Path

import numpy as np
import pytest
from astropy import wcs
from astropy.io import fits
from format_helpers import (
    CAR_OPTIONS,
    COPY_OPTIONS,
    CROP_OPTIONS,
    make_samples,
    make_smooth_image,
    read_eager_and_lazy,
)

from restore_cli.io import images

IMAGE = make_smooth_image((30, 34), "f4")
TAN_CARDS = {"CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN", "CRPIX1": 15.0, "CRPIX2": 15.0}
TAN_CARDS |= {"CRVAL1": 10.0, "CRVAL2": 20.0}
CD_CARDS = TAN_CARDS | {"CD1_1": -1e-4, "CD2_2": 1e-4}


def make_table():
    return fits.BinTableHDU.from_columns([fits.Column("FLUX", "E", array=[1, 2])], name="CATALOG")


@pytest.fixture
def mosaic(run_cli):
    """Write in.fits: two detectors, each with its quality flags, and a table."""
    hdus = [fits.PrimaryHDU(header=fits.Header({"OBJECT": "M51", "NEXTEND": 5}))]
    for version in (1, 2):
        flags = make_samples(IMAGE.shape, "u2")
        hdus.append(fits.ImageHDU(version * IMAGE, fits.Header(CD_CARDS), "SCI", ver=version))
        hdus.append(fits.ImageHDU(flags, fits.Header(CD_CARDS), "DQ", ver=version))
    fits.HDUList([*hdus, make_table()]).writeto("in.fits", checksum=True)


def read_stored_hdu(path, index):
    with fits.open(path) as hdus:
        location = hdus.fileinfo(index)
    return Path(path).read_bytes()[location["hdrLoc"] : location["datLoc"] + location["datSpan"]]


def test_every_science_image_is_restored_and_other_hdus_are_copied(run_cli, mosaic):
    report = run_cli(f"restore in.fits -o out.fits {CAR_OPTIONS} --json --strict").report
    for index in (0, 2, 4, 5):
        assert read_stored_hdu("out.fits", index) == read_stored_hdu("in.fits", index)
    for version in (1, 2):
        run_cli(f"restore in.fits -o single.fits {CAR_OPTIONS} --hdu SCI,{version}")
        assert np.array_equal(fits.getdata("out.fits", "SCI", version), fits.getdata("single.fits"))
    [second] = report["other_subdatasets"]
    assert (report["subdataset"], second["subdataset"]) == ("HDU 1 (SCI)", "HDU 3 (SCI)")
    assert second["sigma"] == pytest.approx(2 * report["sigma"], rel=0.01)


@pytest.mark.parametrize("selection", ["--hdu 3", "--hdu sci,2", "--series 1"])
def test_selected_image_is_written_alone_with_inherited_keywords(run_cli, mosaic, selection):
    run_cli(f"degrade in.fits -o out.fits {COPY_OPTIONS} {selection} --strict")
    with fits.open("out.fits") as [hdu]:
        assert np.array_equal(hdu.data, 2 * IMAGE)
        assert (hdu.header["OBJECT"], "NEXTEND" in hdu.header) == ("M51", False)


def test_single_image_format_names_what_it_omits(run_cli, mosaic):
    errors = run_cli(f"restore in.fits -o out.npy {CAR_OPTIONS} --strict", status=3).stderr
    assert "HDU 3 (SCI)" in errors
    assert "the FITS header; the FITS file's other HDUs" in errors


@pytest.mark.parametrize("suffix", ["fits", "fits.fz"])
def test_checksums_are_regenerated(run_cli, mosaic, suffix):
    run_cli(f"restore in.fits -o out.{suffix} {CAR_OPTIONS}")
    with fits.open(f"out.{suffix}", disable_image_compression=True) as hdus:
        hdus.verify("exception")
        assert [(hdu.verify_checksum(), hdu.verify_datasum()) for hdu in hdus] == [(1, 1)] * 6


def test_crop_applies_to_the_quality_flags(run_cli, mosaic):
    run_cli(f"degrade in.fits -o out.fits {CROP_OPTIONS}")
    flags, header = fits.getdata("out.fits", "DQ", 2, header=True)
    assert np.array_equal(flags, fits.getdata("in.fits", "DQ", 2)[2:-2, 2:-2])
    assert header["CRPIX1"] == 13


@pytest.mark.parametrize(("inherit", "expected"), [(False, None), (True, "M51")])
def test_inheritance_never_mixes_coordinate_systems(run_cli, inherit, expected):
    rotated = {"CDELT1": -1e-3, "CDELT2": 1e-3, "PC1_1": 0, "PC1_2": 1, "PC2_1": -1, "PC2_2": 0}
    primary = fits.PrimaryHDU(header=fits.Header(TAN_CARDS | rotated | {"OBJECT": "M51"}))
    science = fits.ImageHDU(IMAGE, fits.Header(CD_CARDS | {"INHERIT": inherit}), "SCI")
    fits.HDUList([primary, science]).writeto("in.fits")
    run_cli(f"degrade in.fits -o out.fits {COPY_OPTIONS} --hdu SCI")
    header = fits.getheader("out.fits")
    assert header.get("OBJECT") == expected
    assert wcs.WCS(header).pixel_to_world_values(0, 0) == wcs.WCS(
        science.header
    ).pixel_to_world_values(0, 0)


@pytest.mark.parametrize("selection", ["", "--hdu 0"])
def test_crop_keeps_distorted_and_alternate_coordinates(run_cli, selection):
    model = wcs.WCS(fits.Header(CD_CARDS))
    table = make_samples((5, 5), "f4") / 1000
    model.cpdis1 = model.cpdis2 = wcs.DistortionLookupTable(table, (1, 1), (1, 1), (8, 8))
    hdus = model.to_fits()
    hdus[0].data = IMAGE
    hdus[0].header.update(CRPIX1A=24.0, CTYPE2A="LINEAR", LTV1=0.0, DATASEC="[1:34,1:30]")
    hdus.writeto("in.fits")
    run_cli(f"degrade in.fits -o out.fits {CROP_OPTIONS} {selection}")
    with fits.open("out.fits") as output:
        header = output[0].header
        actual = wcs.WCS(header, output).all_pix2world([[10, 11]], 0)
    np.testing.assert_allclose(actual, model.all_pix2world([[12, 13]], 0), rtol=1e-12)
    assert [header.get(key) for key in ("CRPIX1A", "CRPIX2A", "LTV1", "DATASEC")] == [
        22,
        -2,
        -2,
        None,
    ]


@pytest.mark.parametrize(
    ("source", "target", "is_compressed"),
    [("a.fits.fz", "b.fits.fz", True), ("a.fits", "b.fits", True), ("a.fits.fz", "b.fits", False)],
)
def test_tile_compression_follows_the_input_and_the_suffix(run_cli, source, target, is_compressed):
    pixels = make_samples((3, 20, 27), "i2")
    fits.HDUList([fits.PrimaryHDU(), fits.CompImageHDU(pixels)]).writeto(source)
    run_cli(f"degrade {source} -o {target} {COPY_OPTIONS} --strict")
    with fits.open(target) as hdus:
        assert isinstance(hdus[1], fits.CompImageHDU) == is_compressed
        assert np.array_equal(hdus[1].data, pixels)


def test_bzip2_is_read_and_written(run_cli, mosaic):
    Path("in.fits.bz2").write_bytes(bz2.compress(Path("in.fits").read_bytes()))
    run_cli(f"restore in.fits in.fits.bz2 --out-dir out -j 1 {CAR_OPTIONS}")
    assert bz2.decompress(Path("out/in.fits.bz2").read_bytes()) == Path("out/in.fits").read_bytes()


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "u4", "u8", "i8"])
def test_integers_are_read_exactly(run_cli, dtype):
    pixels = np.array([[0, 1, 2], [45, 100, np.iinfo(dtype).max]], dtype)
    fits.writeto("in.fits", pixels)
    assert read_eager_and_lazy("in.fits").tolist() == pixels.tolist()


def test_blank_is_read_and_written_as_nan(run_cli):
    fits.writeto("in.fits", np.array([[1, -99, 3]] * 2, "i2"), fits.Header({"BLANK": -99}))
    run_cli(f"degrade in.fits -o out.fits {COPY_OPTIONS}")
    pixels, header = fits.getdata("out.fits", header=True)
    assert np.array_equal(pixels, [[1, np.nan, 3]] * 2, equal_nan=True)
    assert "BLANK" not in header


@pytest.mark.parametrize(
    ("cards", "expected"),
    [
        ({"CDELT1": -1.2 / 3600}, 1.2),
        ({"CDELT1": 1.2, "CUNIT1": "arcsec"}, 1.2),
        ({"CDELT1": 0.02, "CUNIT1": "ARCMIN"}, 1.2),
        ({"CD1_1": 30, "CD2_1": 40, "CUNIT1": "mas"}, 0.05),
        ({"PC1_1": 3e-4, "PC2_1": 4e-4, "CDELT1": 1, "CDELT2": 1}, 1.8),
        ({"CDELT1": 0.1, "CUNIT1": "um"}, None),
        ({"CDELT1": 1, "SECPIX": 0.3}, 0.3),
    ],
)
def test_pixel_scale_uses_the_unit(run_cli, cards, expected):
    fits.writeto("in.fits", IMAGE, fits.Header(cards))
    assert images.read_header("in.fits").metadata.pixel_scale == pytest.approx(expected)


@pytest.mark.parametrize("card", [b"PIXSCALE= nan", b"OBJECT  = 'a\tb'", b"EXTNAME = SCI x"])
def test_malformed_card_gives_a_warning(run_cli, card):
    fits.writeto("in.fits", IMAGE, fits.Header({"ZZZ": 1, "FILTER": "R"}))
    data = Path("in.fits").read_bytes()
    offset = data.index(b"ZZZ ")
    Path("in.fits").write_bytes(data[:offset] + card.ljust(80) + data[offset + 80 :])
    report = run_cli(f"degrade in.fits -o out.fits {COPY_OPTIONS} --json").report
    assert card[:8].decode().strip() in report["warnings"][0]
    with fits.open("out.fits") as hdus:
        hdus.verify("exception")
        assert hdus[0].header["FILTER"] == "R"
        assert np.array_equal(hdus[0].data, IMAGE)


@pytest.mark.parametrize("removed_byte_count", [2880, 4000])
def test_truncated_table_gives_a_warning(run_cli, removed_byte_count):
    fits.HDUList([fits.PrimaryHDU(IMAGE), make_table()]).writeto("in.fits")
    Path("in.fits").write_bytes(Path("in.fits").read_bytes()[:-removed_byte_count])
    errors = run_cli(f"degrade in.fits -o out.fits {COPY_OPTIONS}").stderr
    assert "unreadable data after HDU 0" in errors
    assert np.array_equal(fits.getdata("out.fits"), IMAGE)


def test_history_omits_the_directory_of_the_psf(run_cli):
    Path("private").mkdir()
    np.save("private/psf.npy", np.ones((3, 3)))
    fits.writeto("in.fits", IMAGE)
    for command in ("degrade", "restore --prior car"):
        run_cli(f"{command} in.fits -o out.fits --psf private/psf.npy")
        assert " psf=psf.npy " in fits.getheader("out.fits")["HISTORY"][0]


def test_detectors_of_a_mosaic_without_sci_are_all_restored(run_cli):
    arrays = {"N1": IMAGE, "N1.ERR": IMAGE, "S1": IMAGE, "N2": IMAGE[:20], "PREVIEW": IMAGE[:9]}
    hdus = [fits.ImageHDU(array, name=name) for name, array in arrays.items()]
    fits.HDUList([fits.PrimaryHDU(), *hdus]).writeto("in.fits")
    assert "not HDU 5 (PREVIEW);" in run_cli(f"restore in.fits -o out.fits {CAR_OPTIONS}").stderr
    restored = [name for name in arrays if (fits.getdata("out.fits", name) != arrays[name]).any()]
    assert restored == ["N1", "S1", "N2"]
