"""Draws the bad version and its rollback from the demo's output: cargo xtask demo | python3 picture.py > docs/images/demo.svg"""

import re
import sys
import textwrap
from html import escape

FIRST, LAST = "== Version 2.0.0", "== Done in"
CHARACTER_WIDTH, LINE_HEIGHT, MARGIN, COLUMNS = 7.8, 18, 16, 120


def colour(line: str) -> str:
    if line.startswith("=="):
        return "#79c0ff"
    if re.search(r"\b(failed|halted|error):", line):
        return "#ff7b72"
    return "#7ee787" if line.endswith((" done", " complete")) else "#e6edf3"


def draw(output: str) -> str:
    shown = output[output.index(FIRST) : output.index(LAST)].strip().splitlines()
    lines = [textwrap.shorten(line, COLUMNS, placeholder=" ...") if len(line) > COLUMNS else line for line in shown]
    width = round(max(map(len, lines)) * CHARACTER_WIDTH) + 2 * MARGIN
    height = len(lines) * LINE_HEIGHT + 2 * MARGIN
    texts = [
        f'<text x="{MARGIN}" y="{MARGIN + number * LINE_HEIGHT - 4}" fill="{colour(line)}">'
        f"{escape(line).replace(' ', '&#160;')}</text>"
        for number, line in enumerate(lines, start=1)
        if line
    ]
    head = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" font-family="monospace" font-size="13">'
    return "\n".join([head, f'<rect width="{width}" height="{height}" rx="8" fill="#0d1117"/>', *texts, "</svg>"])


if __name__ == "__main__":
    print(draw(sys.stdin.read()))
