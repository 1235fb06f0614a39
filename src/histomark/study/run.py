"""The main job: slides and a table in; a validated model, maps and a report out."""

from pathlib import Path
from typing import Any

from histomark.progress import log
from histomark.study.check import prepare
from histomark.study.config import make_settings, write_settings
from histomark.study.folder import OutputFolder
from histomark.study.inputs import as_path
from histomark.study.outputs import RESULTS, Outputs, identity, paths_in, publish
from histomark.study.recipe import with_encoder
from histomark.study.settings import Settings


def run(
    input: Path | str,
    labels: Path | str,
    out: Path | str,
    *,
    config: Path | str | None = None,
    overwrite: bool = False,
    synthetic: bool = False,
    **options: Any,
) -> Outputs | None:
    """Cross-validate a model on a folder of slides or features, and write everything to `out`.

    `options` are those of `histomark run --help`, with underscores. A run that was cut short goes on where
    it stopped. Under torchrun, only the first process gets a result.
    """
    input, labels, out = as_path(input), as_path(labels), as_path(out)
    asked = make_settings(Settings, config, options)
    checked = prepare(input, labels, asked, scan=True)
    folder = OutputFolder(out, (*RESULTS, "model"))
    whose = identity("run", input, labels, checked.settings)
    folder.claim(whose, [input, labels, *paths_in(asked)], overwrite)
    log.info(checked.text())

    # Only now, so that a mistake in the input is reported before torch has loaded.
    from histomark.methods import distributed
    from histomark.study.model import save_model
    from histomark.study.study import Study, study_features, working_in

    with working_in(folder, checked.settings) as settings:
        features = study_features(input, out, checked.survey, [settings])
        settings = with_encoder(settings, features.provenance, features.extractor is not None)
        study = Study(settings, *checked.after_extraction(features.skipped), features, folder.work)
        study.fit()
        if distributed.rank() > 0:
            return None
        # The study is known both by what was asked for and by the settings.toml that it writes.
        with folder.writing(whose, identity("run", input, labels, settings)) as staged:
            write_settings(
                staged / "settings.toml", settings.model_copy(update={"device": asked.device}), asked
            )
            save_model(study, staged / "model", synthetic)
            outputs = publish(staged, study.results(staged, checked.notes, synthetic), out)
        folder.keep_work([piece for job in study.jobs for piece in job.pieces])
    return outputs
