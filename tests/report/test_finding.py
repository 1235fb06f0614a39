from dataclasses import replace

import numpy as np
import pytest
from report.studies import make_cases, make_results, make_study, site_study

from histomark.cohort.folds import Fold, Member, Plan
from histomark.report.finding import cautions, finding
from histomark.report.results import Recipe
from histomark.report.write import measure, write_results


def said(results):
    found = finding(results, measure(results))
    return " ".join([found.title, *found.sentences])


def test_no_signal_is_called_so_and_a_strong_one_is_not():
    assert "no better than chance" in said(make_study(0))
    assert said(make_study(3)).startswith("The model tells the classes apart well")
    assert "too few to say by how much" in said(make_study(20, count=15))


def test_the_site_effect_is_stated_whichever_way_the_folds_go():
    assert "explained by site" in said(site_study(0))
    real = said(site_study(1))
    assert "There is a site effect" in real and "explained by site" not in real
    held_out = said(site_study(1, by="site"))
    assert all(
        words in held_out for words in ("There is a site effect", "mean over folds", "Sites were held out")
    )


def test_site_folds_lead_with_the_mean_over_folds_and_draw_the_sites(tmp_path):
    assert write_results(tmp_path, site_study(1, by="site", count=72))["lead_metric"] == "fold_mean_auc"
    assert "H5 (12)" in (tmp_path / "figures" / "sites.svg").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("patient", "pathology", "tcga", "expected"),
    [
        ("TCGA-A1-0001", False, False, ["seen no pathology"]),
        ("TCGA-A1-0001", True, True, ["was pretrained on TCGA"]),
        ("TCGA-A1-0001", None, None, ["is not recorded"]),
        ("P0", True, True, []),
    ],
)
def test_what_the_encoder_has_seen_is_said(patient, pathology, tcga, expected):
    recipe = Recipe("net", "plcc", "clam", encoder_saw_pathology=pathology, encoder_saw_tcga=tcga)
    results = make_study(1, recipe=recipe)
    cases = (replace(results.cohort.cases[0], patient=patient), *results.cohort.cases[1:])
    text = " ".join(cautions(replace(results, cohort=replace(results.cohort, cases=cases)), None))
    assert [
        words for words in ("seen no pathology", "was pretrained on TCGA", "is not recorded") if words in text
    ] == expected


def test_coverage_bought_by_naming_only_the_common_class_is_exposed():
    results = make_results(make_cases([0] * 90 + [1] * 10 + [2] * 10), np.tile([3.0, 0, 0], (110, 1)))
    assert "No case is predicted to be mid or high." in said(results)
    assert "far less often for mid (0%) and high (0%)" in said(results)


def test_a_perfect_score_keeps_an_interval():
    assert "right in 100% (88% to 100%) of cases" in said(make_study(20, count=30))


def test_sites_of_one_class_each_fall_back_on_the_pooled_auc():
    truth = np.arange(60) % 3
    cases = make_cases(truth)
    results = make_results(cases, np.eye(3)[truth])
    cases = tuple(replace(case, site=case.label[0]) for case in cases)
    rows = np.arange(60)
    folds = tuple(Fold(str(n), rows[truth == n], (Member(rows[truth != n], rows[:0]),)) for n in range(3))
    results = replace(
        results,
        cohort=replace(results.cohort, cases=cases),
        plan=Plan("fold column", folds),
        predictions=replace(results.predictions, cases=cases, folds=tuple(map(str, truth))),
    )
    assert "macro AUC is 1.00; 0.50 is chance" in said(results)
