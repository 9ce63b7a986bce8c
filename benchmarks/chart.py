"""A bar chart of time ratios, as SVG."""

from collections.abc import Mapping

LEFT, TOP, ROW, WIDTH = 150, 34, 24, 460
LONGEST = 2
"""A longer bar is cut off, and only its figure shows how long it is."""


def draw_ratios(ratios: Mapping[str, float]) -> str:
    unit, bottom = WIDTH / min(max(1.1, *ratios.values()), LONGEST), TOP + ROW * len(ratios)
    parts = [
        '<rect width="100%" height="100%" fill="white"/>',
        '<text x="8" y="20" font-weight="bold">Time for a run, as a share of onnxruntime\'s</text>',
    ]
    for row, (name, ratio) in enumerate(sorted(ratios.items(), key=lambda item: item[1])):
        y, length = TOP + row * ROW, round(min(ratio, LONGEST) * unit)
        parts += [
            f'<text x="{LEFT - 8}" y="{y + 14}" text-anchor="end">{name}</text>',
            f'<rect x="{LEFT}" y="{y}" width="{length}" height="{ROW - 5}" fill="#1f6f8b"/>',
            f'<text x="{LEFT + length - 6}" y="{y + 14}" text-anchor="end" fill="white">{ratio:.2f}</text>',
        ]
    parts += [
        f'<path d="M{LEFT + unit:.0f} {TOP - 4}V{bottom}" stroke="black" stroke-dasharray="4"/>',
        f'<text x="{LEFT + unit:.0f}" y="{bottom + 14}" text-anchor="middle">onnxruntime</text>',
    ]
    size = f'width="{LEFT + WIDTH + 20}" height="{bottom + 24}"'
    body = "\n".join(parts)
    return f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">\n{body}\n</svg>\n'
