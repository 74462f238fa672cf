"""Draws memory and processes over time as an SVG."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from html import escape
from itertools import cycle

from harness.markdown import number

WIDTH, HEIGHT = 880, 520
LEFT, RIGHT = 60, 640
LINE_HEIGHT = 17
INK, FAINT, GRID, BAND = "#1f2328", "#59636e", "#d8dee4", "#f3f5f7"
# Okabe and Ito's colours, which stay apart for colour-blind readers.
COLOURS = ("#0072b2", "#d55e00", "#cc79a7", "#009e73")


@dataclass(frozen=True)
class Phase:
    name: str
    start: int
    end: int


@dataclass(frozen=True)
class Sample:
    seconds: float
    mib: float
    processes: int


@dataclass
class Series:
    name: str
    samples: list[Sample] = field(default_factory=list)
    # Why it stops early, if it does.
    ending: str | None = None


@dataclass(frozen=True)
class Panel:
    title: str
    unit: str
    top: int
    bottom: int
    value: Callable[[Sample], float]


PANELS = (
    Panel("Memory of the gateway and all its children (MiB)", " MiB", 62, 290, lambda sample: sample.mib),
    Panel("Processes", "", 338, 458, lambda sample: sample.processes),
)


def _text(x: float, y: float, words: str, colour: str = FAINT, anchor: str = "start", style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" fill="{colour}" text-anchor="{anchor}" {style}>{escape(words)}</text>'


def _x(seconds: float, phases: Sequence[Phase]) -> float:
    return LEFT + (RIGHT - LEFT) * seconds / phases[-1].end


def _ticks(highest: float) -> range:
    """Round numbers from zero to just past the highest value."""
    step = next(s for power in range(9) for digit in (1, 2, 5) if (s := digit * 10**power) * 6 >= highest)
    return range(0, step * max(1, math.ceil(highest / step)) + 1, step)


def _panel(panel: Panel, all_series: Sequence[Series], phases: Sequence[Phase]) -> Iterator[str]:
    ticks = _ticks(max(panel.value(sample) for series in all_series for sample in series.samples))

    def y(value: float) -> float:
        return panel.bottom - (panel.bottom - panel.top) * value / ticks[-1]

    yield _text(LEFT, panel.top - (32 if panel is PANELS[0] else 12), panel.title, INK, style='font-weight="bold"')
    for phase in phases[1::2]:
        yield f'<path d="M{_x(phase.start, phases):.0f} {panel.top}H{_x(phase.end, phases):.0f}V{panel.bottom}'
        yield f'H{_x(phase.start, phases):.0f}Z" fill="{BAND}"/>'
    for tick in ticks:
        yield f'<path d="M{LEFT} {y(tick):.0f}H{RIGHT}" stroke="{GRID}"/>'
        yield _text(LEFT - 8, y(tick) + 4, f"{tick:,}", anchor="end")

    # Labels go from the lowest line up, each clear of the one below.
    label_y = panel.bottom + 1.5 * LINE_HEIGHT
    for series, colour in sorted(zip(all_series, cycle(COLOURS)), key=lambda pair: panel.value(pair[0].samples[-1])):
        values = [panel.value(sample) for sample in series.samples]
        points = [(_x(sample.seconds, phases), y(panel.value(sample))) for sample in series.samples]
        path = " ".join(f"{across:.1f},{down:.1f}" for across, down in points)
        yield f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="2.5" stroke-linejoin="round"/>'
        last_x, last_y = points[-1]
        if series.ending:
            yield f'<path d="M{last_x - 5:.0f} {last_y - 5:.0f}l10 10m0-10l-10 10" stroke="{colour}" stroke-width="3"/>'
        label_y = min(last_y, label_y - 2.1 * LINE_HEIGHT)
        outcome = series.ending or f"ends at {number(values[-1])}{panel.unit}"
        yield _text(RIGHT + 22, label_y - 3, series.name, colour, style='font-weight="bold"')
        yield _text(RIGHT + 22, label_y + 12, f"peak {number(max(values))}{panel.unit}, {outcome}")


def draw(all_series: Sequence[Series], phases: Sequence[Phase], caption: str) -> str:
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}" width="{WIDTH}" height="{HEIGHT}"',
        'font-family="Helvetica, Arial, sans-serif" font-size="13" role="img">',
        "<title>Memory and processes of each gateway over time</title>",
        '<rect width="100%" height="100%" fill="#fff"/>',
    ]
    for panel in PANELS:
        parts += _panel(panel, all_series, phases)
    for phase in phases:
        parts.append(_text(_x((phase.start + phase.end) / 2, phases), PANELS[0].top - 8, phase.name, anchor="middle"))
    for seconds in range(0, phases[-1].end + 1, 2):
        parts.append(_text(_x(seconds, phases), PANELS[-1].bottom + 18, f"{seconds} s", anchor="middle"))
    parts.append(_text(LEFT, HEIGHT - 14, caption, style='font-size="11"'))
    return "\n".join([*parts, "</svg>\n"])
