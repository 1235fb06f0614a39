import pytest

from histomark.errors import HistomarkError
from histomark.study.config import make_settings, write_settings
from histomark.study.settings import ExtractionSettings, Settings


def test_options_override_the_file_which_overrides_the_preset(tmp_path):
    (tmp_path / "c.toml").write_text(
        'preset = "paper"\nbatch-size = 8\nseed = 1\nregions = "drawn"', "utf-8-sig"
    )
    settings = make_settings(Settings, tmp_path / "c.toml", {"seed": "2", "head": None})
    assert (settings.batch_size, settings.seed, settings.head) == (8, 2, "clam")
    assert (settings.tune, settings.pretrained, settings.tile_epochs) == ("full", False, 100)
    assert settings.regions == tmp_path / "drawn"
    assert make_settings(Settings, tmp_path / "c.toml", {"tile_steps": 3}).tile_epochs is None


def test_the_preset_gives_way_to_a_named_encoder_and_to_folds():
    settings = make_settings(Settings, None, {"preset": "paper", "encoder": "uni", "folds": 3})
    assert (settings.pretrained, settings.single_split, settings.optimiser) == (True, False, "sgd")


def test_written_settings_read_back_and_serve_other_commands(tmp_path):
    settings = make_settings(
        Settings, None, {"preset": "paper", "label_column": "a, b", "slide_table": "s.csv"}
    )
    write_settings(tmp_path / "s.toml", settings)
    assert make_settings(Settings, tmp_path / "s.toml", {}) == settings
    assert settings.label_column == ("a, b",)
    assert make_settings(ExtractionSettings, tmp_path / "s.toml", {}).mpp == 0.52


@pytest.mark.parametrize(("text", "message"), [("seed = ", "as TOML"), ("sead = 1", "Did you mean 'seed'")])
def test_a_bad_file_is_explained(tmp_path, text, message):
    (tmp_path / "c.toml").write_text(text)
    with pytest.raises(HistomarkError, match=message):
        make_settings(Settings, tmp_path / "c.toml", {})
