"""Each command's own arguments, and what it prints. Imports wait until a command is chosen."""

from argparse import ArgumentParser
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import histomark

if TYPE_CHECKING:
    from histomark.study.outputs import Outputs

_INPUT = "a folder of slides, or of features from histomark, CLAM, TRIDENT or STAMP"
_LABELS = "a CSV, TSV or Excel table with a label column and a patient or slide column"
_STUDY = "the --out folder of `run` or `predict`"


class Command(NamedTuple):
    summary: str
    declare: Callable[[ArgumentParser], None]
    run: Callable[..., None]


def _positional(parser: ArgumentParser, **helps: str) -> None:
    for name, text in helps.items():
        parser.add_argument(name, metavar=name.upper(), type=Path, help=text)


def _output(parser: ArgumentParser, required: bool = True) -> None:
    parser.add_argument("--out", metavar="DIR", type=Path, required=required, help="the output folder")
    parser.add_argument("--overwrite", action="store_true", help="replace other results that are there")


def _settings(parser: ArgumentParser, name: str) -> None:
    from histomark.cli.options import add_settings
    from histomark.study import settings

    add_settings(parser, getattr(settings, name))


def _show(outputs: "Outputs | None") -> None:
    if outputs:
        cautions = "".join(f"\nCaution: {caution}" for caution in outputs.cautions)
        print(f"\n{outputs.finding}\n{cautions}\nReport: {outputs.report}")


def _declare_demo(parser: ArgumentParser) -> None:
    _output(parser, required=False)
    parser.add_argument("--encoder", help="as for `run` (default: resnet18)")
    parser.add_argument("--device", help="as for `run`")


def _declare_check(parser: ArgumentParser) -> None:
    _positional(parser, input=_INPUT, labels=_LABELS)
    parser.add_argument("--contact-sheet", metavar="FILE", help="write an HTML page of every tissue mask")
    _settings(parser, "Settings")


def _declare_study(settings: str) -> Callable[[ArgumentParser], None]:
    def declare(parser: ArgumentParser) -> None:
        _positional(parser, input=_INPUT, labels=_LABELS)
        _output(parser)
        _settings(parser, settings)

    return declare


def _declare_predict(parser: ArgumentParser) -> None:
    _positional(parser, model="the model folder of a study", input=_INPUT)
    _output(parser)
    parser.add_argument("--labels", metavar="FILE", help="a table of patients; with labels, a validation")
    _settings(parser, "PredictSettings")


def _declare_extract(parser: ArgumentParser) -> None:
    _positional(parser, slides="a folder of slides, or one slide")
    _output(parser)
    _settings(parser, "ExtractionSettings")


def _declare_view(parser: ArgumentParser) -> None:
    _positional(parser, study=_STUDY)
    parser.add_argument("--slides", metavar="DIR", type=Path, help="where the slides are now")
    parser.add_argument("--port", type=int, help="default: any free one")
    parser.add_argument("--no-browser", dest="browser", action="store_false", help="only print the address")


def _declare_qupath(parser: ArgumentParser) -> None:
    _positional(parser, study=_STUDY)
    parser.add_argument("--out", metavar="DIR", type=Path, help="default: STUDY/qupath")
    parser.add_argument("--slides", metavar="DIR", type=Path, help="where the slides are now")


def _declare_mipl(parser: ArgumentParser) -> None:
    _positional(parser, data="a .mat file of bags, with index/ beside it")
    _output(parser)
    parser.add_argument("--head", "--heads", dest="heads", metavar="NAME", help="one, or several with commas")
    parser.add_argument("--splits", type=int, metavar="N", help="use the first N (default: all)")
    parser.add_argument("--loss", metavar="NAME", help="default: the head's own")
    parser.add_argument("--epochs", type=int, metavar="N", help="default: the head's own")
    parser.add_argument("--kind", choices=("auto", "images", "vectors"), help="what the instances are")
    parser.add_argument("--seed", type=int, metavar="N", help="default: 0")
    parser.add_argument("--device", help="default: the best at hand")


def _declare_mipl_build(parser: ArgumentParser) -> None:
    parser.add_argument("name", choices=("mnist", "fmnist", "birdsong"))
    _positional(parser, source="the folder of the source instances")
    parser.add_argument("--out", metavar="DIR", type=Path, required=True, help="a new folder")
    parser.add_argument("--false-labels", type=int, nargs="+", metavar="R", help="default: 1 2 3")
    parser.add_argument("--seed", type=int, metavar="N", help="default: 0")


def _compare(**options: Any) -> None:
    table = histomark.compare(**options)
    if table is not None:
        shown = table[["encoder", "method", "head", "accuracy", "macro_auc", "macro_f1"]]
        print(shown.to_string(index=False, float_format="{:.3f}".format))
        print(f"\nReport: {options['out'].absolute() / 'report.html'}")


def _mipl(**options: Any) -> None:
    from histomark.mipl.tables import results_text

    print(results_text(histomark.run_benchmark(**options)))


def _mipl_build(**options: Any) -> None:
    from histomark.mipl.build import build_benchmark

    print(*build_benchmark(**options), sep="\n")


def _encoders() -> None:
    from histomark.features.table import encoder_table
    from histomark.terminal import aligned

    words = {True: "yes", False: "no", None: "?"}
    rows = [
        [
            "name",
            "width",
            "px",
            "um/px",
            "pooling",
            "colours",
            "pathology",
            "TCGA",
            "gated",
            "tried",
            "licence",
        ]
    ]
    for row in encoder_table().values():
        facts = (row.name, row.dim, row.tile_px, row.mpp, row.pooling, row.normalisation)
        flags = (words[flag] for flag in (row.pathology, row.tcga, row.gated, row.verified))
        rows.append([*map(str, facts), *flags, row.licence or "?"])
    print(aligned(rows))
    print("\npathology, TCGA: what it was pretrained on. tried: run with its real weights.")
    print("--encoder also takes any timm name, hf-hub:OWNER/NAME, or a local file or folder.")


COMMANDS = {
    "demo": Command(
        "run a whole study on generated slides", _declare_demo, lambda **o: _show(histomark.demo(**o))
    ),
    "check": Command(
        "say what would be used, what would not and why, and how long it would take",
        _declare_check,
        lambda **o: print(histomark.check(**o).text(every_file=True), end=""),
    ),
    "run": Command(
        "train and validate a model, and write its maps and report",
        _declare_study("Settings"),
        lambda **o: _show(histomark.run(**o)),
    ),
    "predict": Command(
        "score new slides; with labels, validate on them",
        _declare_predict,
        lambda **o: _show(histomark.predict(**o)),
    ),
    "extract": Command(
        "write each slide's tile features",
        _declare_extract,
        lambda **o: print(f"Features: {histomark.extract(**o).folder}"),
    ),
    "compare": Command(
        "compare encoders, methods and heads on the same folds", _declare_study("CompareSettings"), _compare
    ),
    "view": Command("look at slides and maps in the browser", _declare_view, lambda **o: histomark.view(**o)),
    "qupath": Command(
        "export a study's maps as GeoJSON for QuPath",
        _declare_qupath,
        lambda **o: print(*histomark.export_qupath(**o), sep="\n"),
    ),
    "encoders": Command("list the known encoders", lambda parser: None, _encoders),
    "mipl": Command("run a benchmark of bags with candidate labels", _declare_mipl, _mipl),
    "mipl-build": Command("rebuild MNIST-, FMNIST- or Birdsong-MIPL", _declare_mipl_build, _mipl_build),
}
