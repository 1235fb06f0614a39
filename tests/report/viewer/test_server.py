import gc
import json
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import numpy as np
import pytest
from report.finished_studies import BOUNDS, marker_tiles, write_offset_slide, write_study

from histomark.errors import HistomarkError
from histomark.report import finished
from histomark.report.viewer import server as module
from histomark.report.viewer.content import OPEN_SLIDES, Content
from histomark.slides.slide import open_slide
from histomark.slides.synthetic import write_slide


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    slides = {
        "offset": (write_offset_slide(folder / "a.scn"), marker_tiles()),
        "rescanned": (write_slide(folder / "b.svs", np.zeros((64, 64, 3), np.uint8)), marker_tiles()),
    }
    (folder / "notes.txt").write_text("private")
    return write_study(folder, slides)


def get(server, path, **headers):
    with closing(HTTPConnection(*server.server_address)) as connection:
        connection.request("GET", path.replace("TOKEN", server.token), headers=headers)
        response = connection.getresponse()
        response.body = response.read()
        return response


def test_it_listens_on_loopback_and_forbids_the_page_any_other_source(study, serve):
    server = serve(study)
    assert server.socket.getsockname()[0] == "127.0.0.1"
    page = get(server, "/TOKEN/")
    assert page.status == 200 and b"leaflet.js" in page.body
    assert page.headers["Content-Security-Policy"].startswith("default-src 'self';")
    assert page.headers["Cache-Control"] == "no-store"


def test_nothing_is_shown_without_the_secret(study, serve):
    server, other = serve(study), serve(study)
    for path in ("/", "/study", "/slides/0/overview", "//study", f"/{other.token}/study", "/TOKENx/study"):
        response = get(server, path)
        assert response.status == 403
        assert server.token not in f"{response.headers}{response.body}"


@pytest.mark.parametrize(
    ("host", "status"),
    [("localhost:9999", 200), ("127.0.0.1", 200), ("site.invalid", 403), ("localhost.site.invalid", 403)],
)
def test_only_local_host_names_are_answered(study, serve, host, status):
    assert get(serve(study), "/TOKEN/study", Host=host).status == status


def test_it_serves_nothing_but_the_study(study, serve):
    server = serve(study)
    for address in (
        *("notes.txt", "study.json", "a.scn", "../server.py", "%2e%2e/server.py", f"{study}/notes.txt"),
        *("slides/2/about", "slides/-1/about", "slides/0/label", "slides/0/crop/2", "slides/0/crop"),
        *("slides/0/image/99/0/0", "slides/0/image/0/99/0"),
    ):
        assert get(server, f"/TOKEN/{address}").status == 404, address
    assert str(study).encode() not in get(server, "/TOKEN/study").body


def test_another_scan_of_the_same_name_is_not_shown_under_the_maps(study, serve):
    server = serve(study)
    right, wrong = (json.loads(get(server, f"/TOKEN/slides/{number}/about").body) for number in (0, 1))
    assert (right["box"], right["mpp"], right["problems"]) == (list(BOUNDS), 0.5, [])
    assert not wrong["hasImage"] and "not the scan they came from" in wrong["problems"][0]
    assert get(server, "/TOKEN/slides/1/overview").status == 404
    assert get(server, "/TOKEN/slides/1/qupath").status == 409


def test_browsing_a_cohort_keeps_few_slides_open(study, tmp_path, monkeypatch):
    closed = []

    def watched(path, mpp):
        slide = open_slide(path, mpp)
        slide.close = lambda close=slide.close: closed.append(close())
        return slide

    monkeypatch.setattr(finished, "open_slide", watched)
    write_study(tmp_path, {f"S{number}": (study / "a.scn", marker_tiles()) for number in range(7)})
    content = Content(finished.load_study(tmp_path))
    for number in range(7):
        content.find(f"slides/{number}/about")
    gc.collect()
    assert len(closed) == 7 - OPEN_SLIDES


def test_the_address_on_the_browsers_command_line_works_once(study, serve):
    server = serve(study)
    ticket = urlsplit(server.one_time_url()).path
    assert server.token not in ticket
    assert get(server, ticket).headers["Location"] == urlsplit(server.url).path
    assert get(server, ticket).status == 403


def test_a_port_that_cannot_be_had_is_explained(study, serve):
    for port in (serve(study).port, 70_000):
        with pytest.raises(HistomarkError, match=f"Port {port} cannot be used"):
            module.view(study, port=port, browser=False)


def test_without_a_screen_it_prints_the_tunnel_and_ctrl_c_ends_it_quietly(study, monkeypatch, capsys):
    def interrupt(server):
        raise KeyboardInterrupt

    monkeypatch.setattr(module, "_has_screen", lambda: False)
    monkeypatch.setattr(module.ViewerServer, "serve_forever", interrupt)
    module.view(study)
    printed = capsys.readouterr().out
    port = urlsplit(printed.split()[4]).port
    assert f"ssh -N -L {port}:127.0.0.1:{port}" in printed
