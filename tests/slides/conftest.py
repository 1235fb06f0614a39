import pytest

from histomark.slides.synthetic import draw_slide


@pytest.fixture(scope="session")
def section():
    """1024 x 768 pixels of painted tissue, from edge to edge."""
    rgb = draw_slide(label=2, size=(1024, 768), tissue_share=1.0)
    rgb.flags.writeable = False
    return rgb
