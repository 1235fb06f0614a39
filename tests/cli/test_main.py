import logging
import subprocess
import sys

import pytest
from study.cohorts import feature_cohort, slide_cohort

import histomark
from histomark.cli.commands import COMMANDS
from histomark.cli.main import main


@pytest.fixture(autouse=True)
def _logging_as_it_was(monkeypatch):
    for name in ("handlers", "propagate", "level"):
        monkeypatch.setattr(
            logging.getLogger("histomark"), name, getattr(logging.getLogger("histomark"), name)
        )


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    assert capsys.readouterr().out.startswith(f"usage: histomark {command}")


def test_options_reach_python_as_keywords(monkeypatch):
    calls = []
    monkeypatch.setattr(histomark, "run", lambda **options: calls.append(options), raising=False)
    main(["run", "in", "t.csv", "--out", "o", "--no-blend", "--label-column", "a", "--label-column", "b"])
    assert calls[0].keys() == {"input", "labels", "out", "blend", "label_column"}
    assert (calls[0]["blend"], calls[0]["label_column"]) == (False, ["a", "b"])


def test_a_mistake_or_a_full_disk_is_one_line(tmp_path, capsys, monkeypatch):
    arguments = ["run", str(tmp_path / "nowhere"), "labels.csv", "--out", str(tmp_path / "out")]
    assert main(arguments) == 1
    assert capsys.readouterr().err.startswith(f"Error: {tmp_path / 'nowhere'} does not exist. Give")
    assert not (tmp_path / "out").exists()

    def fills_the_disk(**_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(histomark, "run", fills_the_disk, raising=False)
    assert main(arguments) == 1
    assert "The disk is full" in capsys.readouterr().err


def test_encoders_lists_the_table(capsys):
    assert main(["encoders"]) == 0
    row = next(line for line in capsys.readouterr().out.splitlines() if "virchow2" in line)
    assert "2560" in row


def test_check_accounts_for_everything_without_torch(tmp_path):
    (slides, labels), features = slide_cohort(tmp_path), feature_cohort(tmp_path / "f")
    (slides / "stray.svs").write_bytes(b"no slide")
    script = f"""
import sys
from histomark.cli.main import main
assert main(["check", {str(slides)!r}, {str(labels)!r}, "--task", "egfr"]) == 0
assert main(["check", *{list(map(str, features))!r}]) == 0
assert "torch" not in sys.modules
"""
    text = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True).stdout
    assert "Used: 12 slides in 12 cases of 12 patients" in text
    assert "at 0.5 um/px" in text and "stray" in text and "Estimate for about" in text
    assert "Used: 30 slides" in text
