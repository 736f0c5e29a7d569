import base64
import io
import re

from PIL import Image

import iclr26lib.notebook as nb
from iclr26lib.notebook.animation import film


def test_a_film_plays_on_a_static_page(shown, monkeypatch):
    def draw(colour):
        fig, ax = nb.figure(height=1)
        (dot,) = ax.plot(0, 0, "o", color=colour)
        return film(fig, lambda x: dot.set_xdata([x]), [-0.04, 0, 0.04])

    monkeypatch.setenv("ICLR26_STATIC", "1")
    nb.explore(draw, "A dot.", colour=nb.choice("Colour", ["red", "blue"]))
    files = re.findall('base64,([^"]+)', shown[0]["text/html"])
    assert [Image.open(io.BytesIO(base64.b64decode(file))).n_frames for file in files] == [3, 3]
