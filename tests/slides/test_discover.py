from slides.slide_files import write_dicom

from histomark.slides.discover import find_slides, slide_files
from histomark.slides.probe import probe_slide


def find_among(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    inventory = find_slides(root)
    return {source.name for source in inventory.sources}, {
        skip.name: skip.reason for skip in inventory.skipped
    }


def test_names_as_people_write_them(tmp_path):
    files = "A.SVS", "deep/er/Müller 2 (HE).Ndpi", "TCGA-01.AB-12.svs", "b.OME.TIFF", "x/1.svs", "y/1.svs"
    names, skipped = find_among(tmp_path, *files, "._A.SVS", "Thumbs.db", "labels.csv", "A.geojson")
    assert names == {"A", "Müller 2 (HE)", "TCGA-01.AB-12", "b", "x__1", "y__1"}
    assert not skipped


def test_links_are_followed_and_a_file_met_twice_is_used_once(tmp_path):
    find_among(tmp_path, "store/a.svs", "cohort/b.svs")
    (tmp_path / "cohort/linked").symlink_to(tmp_path / "store")
    (tmp_path / "cohort/a.svs").symlink_to(tmp_path / "store/a.svs")
    (tmp_path / "cohort/loop").symlink_to(tmp_path / "cohort")
    names, skipped = find_among(tmp_path / "cohort")
    assert names == {"a", "b"}
    assert "same file" in skipped["a.svs"]


def test_a_link_to_itself_is_one_bad_slide(tmp_path):
    (tmp_path / "a.svs").symlink_to("a.svs")
    (source,) = find_slides(tmp_path).sources
    assert "what it links to" in probe_slide(source).problem


def test_unsupported_files_are_named_with_a_cure(tmp_path):
    names, skipped = find_among(tmp_path, "a.vsi", "b.iSyntax", "c.svs.zip", "notes.txt")
    assert not names
    assert "bioformats2raw" in skipped["a.vsi"]
    assert "Philips" in skipped["b.iSyntax"]
    assert "Unpack" in skipped["c.svs.zip"]
    assert "not a slide" in skipped["notes.txt"]


def test_companion_files_belong_to_their_slide(tmp_path):
    (tmp_path / "h.vms").write_text(
        "[Virtual Microscope Specimen]\nImageFile=h(0,0).jpg\nMapFile=h_map.jpg\n"
    )
    names, skipped = find_among(
        tmp_path, "m.mrxs", "m/Slidedat.ini", "m/Data0.dat", "h(0,0).jpg", "h_map.jpg"
    )
    assert (names, skipped) == ({"m", "h"}, {})
    assert [path.name for path in slide_files(tmp_path / "m.mrxs")] == ["m.mrxs", "Data0.dat", "Slidedat.ini"]
    assert len(slide_files(tmp_path / "h.vms")) == 3


def test_labels_and_previews_beside_slides_are_not_slides(tmp_path):
    extras = {"a.jpg", "a_label.png", "a-macro.tif", "thumbnail.jpeg"}
    names, skipped = find_among(tmp_path, "a.svs", "core.png", "relabel.png", "open_label.svs", *extras)
    assert (names, set(skipped)) == ({"a", "core", "relabel", "open_label"}, extras)


def test_a_dicom_series_is_one_slide(tmp_path, section):
    small, large = section[:128, :128], section[:256, :256]
    write_dicom(tmp_path / "S1/a.dcm", section[:384, :384], kind="LABEL")
    write_dicom(tmp_path / "S1/b.dcm", small)
    finest = write_dicom(tmp_path / "S1/IM0003", large)
    write_dicom(tmp_path / "S2/1.2.840.99.dcm", small, series="1.2.4")
    write_dicom(tmp_path / "flat/S3.DCM", small, series="1.2.5")
    write_dicom(tmp_path / "flat/S4.dcm", small, series="1.2.6")
    write_dicom(tmp_path / "flat/stray.dcm", small, series="1.2.7", kind="OVERVIEW")
    names, skipped = find_among(tmp_path, "flat/empty.dcm", "DICOMDIR")
    assert (names, set(skipped)) == ({"S1", "S2", "S3", "S4"}, {"stray.dcm", "empty.dcm"})
    assert find_slides(tmp_path).sources[0].path == finest
    assert [len(slide_files(path)) for path in (finest, tmp_path / "flat/S4.dcm")] == [3, 1]
    assert [source.name for source in find_slides(tmp_path / "flat/S4.dcm").sources] == ["S4"]
