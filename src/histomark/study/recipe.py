"""What the settings that were left open become, given the task and the input. No torch here."""

from histomark.cohort.cases import Cohort
from histomark.errors import HistomarkError, listing
from histomark.features.provenance import Provenance
from histomark.heads.registry import check_name, recipe_for
from histomark.heads.settings import DEFAULT_HEAD, HeadSettings
from histomark.methods.registry import DEFAULT_METHOD, FROZEN, METHODS, WITHOUT_TISSUE
from histomark.methods.settings import STEPS, STEPS_WITH_VIEWS
from histomark.study.settings import MIXTURE, MIXTURE_CLAM, MIXTURE_HEADS, STUDY_HEADS, Settings

_MEMBERS = {300: 3, 20: 5, 0: 1}  # from so many patients on: a large cohort can spare a third to validate
_LEAST_VAL_SHARE = 0.2
_HEAD_TILES = 4096
# Beside the mixture head, CLAM has a third of the say and would take most of the time.
_SECOND_HEAD_TILES, _SECOND_HEAD_TILES_A_STEP = 1024, 256
UNKNOWN = "unrecorded"


def settle(settings: Settings, cohort: Cohort, has_slides: bool) -> tuple[Settings, list[str]]:
    """Choose the method, the head and the members, and refuse what cannot work, before any work is done."""
    notes = []
    has_hierarchy = cohort.task.has_hierarchy
    method = settings.method or (DEFAULT_METHOD if has_hierarchy else "pseudo-label")
    check_name("method", method, METHODS)
    if not has_hierarchy and (settings.method is None or method.startswith("plcc")):
        notes.append(
            "No class may contain another's tissue, so no tile has a choice of labels and PLCC has nothing "
            f"to resolve: with {method}, tiles learn their slide's label. A --task can say otherwise."
        )
    if settings.tune == "full" and method == FROZEN:
        raise HistomarkError("--method frozen trains nothing, so --tune full has no meaning. Leave one out.")
    if settings.tune == "full" and not has_slides:
        raise HistomarkError("--tune full trains on pixels, but the input is features. Give the slides.")

    head = settings.head or (MIXTURE_CLAM if has_hierarchy and method not in WITHOUT_TISSUE else DEFAULT_HEAD)
    check_name("head", head, STUDY_HEADS)
    if head in MIXTURE_HEADS and method in WITHOUT_TISSUE:
        raise HistomarkError(
            f"The mixture head reads tiles' classes, and {method} gives none. Name another head."
        )
    if head == MIXTURE and settings.loss:
        raise HistomarkError("The mixture head is not trained, so it takes no --loss. Name another head.")

    alone = {case.label[0] for case in cohort.cases if len(case.label) == 1}
    if method.startswith("plcc") and (
        only_in_sets := [name for name in cohort.task.classes if name not in alone]
    ):
        notes.append(
            f"Only sets name {listing(only_in_sets)}, and sets feed no queue, so PLCC cannot relabel tiles "
            f"that may be of it. --method {DEFAULT_METHOD} can."
        )
    members = _members(settings, cohort)
    chosen = {
        "method": method,
        "head": head,
        "blend": settings.head is None if settings.blend is None else settings.blend,
        "head_tiles": settings.head_tiles or (_SECOND_HEAD_TILES if head == MIXTURE_CLAM else _HEAD_TILES),
        "members": members,
        # From three members on, every training patient validates once.
        "val_share": settings.val_share or max(_LEAST_VAL_SHARE, (members >= 3) / members),
        "tile_steps": _tile_steps(settings, has_slides),
    }
    settled = settings.model_copy(update=chosen)
    if head != MIXTURE:
        settled = settled.model_copy(update={"loss": recipe_for(head_settings(settled)).loss})
    return settled, notes


def _members(settings: Settings, cohort: Cohort) -> int:
    splits = {case.split for case in cohort.cases}
    if "val" in splits or (settings.single_split and not any(splits)):
        return 1  # the validation patients are fixed
    is_default = settings.method in (None, DEFAULT_METHOD) and settings.head in (None, *MIXTURE_HEADS)
    is_cheap = settings.tune == "adapter" and (is_default or any(splits))
    patients = len({case.patient for case in cohort.cases if case.split != "test"})
    ensemble = next(members for least, members in _MEMBERS.items() if patients >= least)
    return settings.members or (ensemble if is_cheap else 1)


def _tile_steps(settings: Settings, has_slides: bool) -> int | None:
    if settings.tile_steps or settings.tile_epochs:
        return settings.tile_steps
    return STEPS_WITH_VIEWS if has_slides and settings.views and settings.tune == "adapter" else STEPS


def with_encoder(settings: Settings, provenance: Provenance, is_extracted: bool) -> Settings:
    """Choose the layers, and record the tiling, once the features are known."""
    is_adapted = settings.tune == "adapter" and settings.method != FROZEN
    # The last layers of a network that has seen only photographs know dogs and cars, not textures.
    suits_early = is_adapted and provenance.early_dim and provenance.pathology is False
    layers = settings.layers or ("early" if suits_early else "last")
    if layers == "early" and not provenance.early_dim:
        raise HistomarkError("These features have no early layers. Leave --layers out.")
    found = {"layers": layers, "tile_px": provenance.tile_px, "mpp": provenance.mpp}
    return settings.model_copy(
        update=found if is_extracted else found | {"encoder": provenance.encoder or UNKNOWN}
    )


def head_settings(settings: Settings) -> HeadSettings:
    assert settings.head
    is_second = settings.head == MIXTURE_CLAM
    return HeadSettings(
        "clam" if is_second else settings.head,
        settings.loss,
        epochs=settings.head_epochs,
        learning_rate=settings.head_learning_rate,
        max_instances=_SECOND_HEAD_TILES_A_STEP if is_second else None,
        width=settings.head_width,
        subtyping=settings.subtyping,
    )
