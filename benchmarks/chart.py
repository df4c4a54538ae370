"""The chart of the manual's performance page."""

from collections.abc import Sequence
from html import escape
from math import log10

_LEFT, _TOP, _ROW, _DECADE, _WIDTH = 310, 56, 24, 200, 800


def bars(ratios: Sequence[tuple[str, float]]) -> str:
    """Draw ratios as SVG, on a logarithmic axis that starts at 1."""
    bottom = _TOP + _ROW * len(ratios)
    shapes = [
        '<rect width="100%" height="100%" fill="white"/>',
        '<text x="12" y="22" font-weight="bold">LangGraph\'s cost divided by stepgraph\'s</text>',
    ]
    for tick in (1, 3, 10, 30, 100):
        x = _LEFT + _DECADE * log10(tick)
        shapes.append(f'<path d="M{x:.0f} {_TOP - 6}V{bottom}" stroke="#ddd"/>')
        shapes.append(f'<text x="{x:.0f}" y="{_TOP - 12}" text-anchor="middle">{tick}×</text>')
    for row, (title, ratio) in enumerate(ratios):
        y, length = _TOP + _ROW * row, max(1, _DECADE * log10(ratio))
        shapes += [
            f'<text x="{_LEFT - 10}" y="{y + 13}" text-anchor="end">{escape(title)}</text>',
            f'<rect x="{_LEFT}" y="{y}" width="{length:.0f}" height="17" fill="#4263c7"/>',
            f'<text x="{_LEFT + length + 6:.0f}" y="{y + 13}">{ratio:.1f}×</text>',
        ]
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {bottom + 10}" '
        'font-family="sans-serif" font-size="13" fill="#222">\n' + "\n".join(shapes) + "\n</svg>\n"
    )
