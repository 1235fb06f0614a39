import os

from histomark.inventory import walk


def test_a_folder_that_cannot_be_read_is_named(tmp_path, monkeypatch, caplog):
    for name in ("open", "locked"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "S1.svs").touch()
    scandir = os.scandir

    # Permissions would not stop root, who runs the tests in containers.
    def refusing(path):
        if str(path).endswith("locked"):
            raise PermissionError(13, "Permission denied", path)
        return scandir(path)

    monkeypatch.setattr(os, "scandir", refusing)
    assert walk(tmp_path) == [tmp_path / "open" / "S1.svs"]
    assert f"{tmp_path / 'locked'} cannot be read (Permission denied)" in caplog.text
