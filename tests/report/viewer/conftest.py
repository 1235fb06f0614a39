from contextlib import ExitStack
from threading import Thread

import pytest

from histomark.report.finished import load_study
from histomark.report.viewer.server import ViewerServer


@pytest.fixture
def serve():
    """Starts a viewer on a study's folder, and stops it after the test."""
    with ExitStack() as stack:

        def start(folder):
            server = stack.enter_context(ViewerServer(load_study(folder)))
            Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            stack.callback(server.shutdown)
            return server

        yield start
