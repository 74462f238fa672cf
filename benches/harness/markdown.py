"""Tables, printed a row at a time so that a long run shows its progress."""

Cell = str | int | float


def number(value: float) -> str:
    if isinstance(value, int) or abs(value) >= 100:
        return f"{value:,.0f}"
    return f"{value:.1f}" if abs(value) >= 10 else f"{value:.2f}"


def table(title: str, method: str, *columns: str) -> None:
    print(f"\n## {title}\n\n{method}\n")
    row(*columns)
    print("|" + "---|" * len(columns), flush=True)


def row(*cells: Cell) -> None:
    texts = (cell.replace("|", "\\|") if isinstance(cell, str) else number(cell) for cell in cells)
    print("| " + " | ".join(texts) + " |", flush=True)
