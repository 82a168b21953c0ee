"""What the scripts that draw the manual's pictures share."""

import io
from pathlib import Path

from matplotlib.figure import Figure
from PIL import Image


def save_all(prefix, heights):
    """Call each function on a figure of its height, and save that here as a small PNG."""
    for draw, height in heights.items():
        draw(figure := Figure((8, height), layout="constrained"))
        name = f"{prefix}-{draw.__name__.replace('_', '-')}.png"
        figure.savefig(drawn := io.BytesIO(), dpi=100)
        small = Image.open(drawn).convert("RGB").quantize(method=Image.Quantize.MAXCOVERAGE)
        small.save(Path(__file__).with_name(name), optimize=True)
