"""Command-line lists of names."""

from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Collection


def add_choice_list(parser: ArgumentParser, flag: str, choices: Collection[str]) -> None:
    """Adds a flag that takes names with commas between them. Without it the list is empty."""

    def parse(text: str) -> list[str]:
        names = text.replace(",", " ").split()
        if unknown := [name for name in names if name not in choices]:
            raise ArgumentTypeError(f"{', '.join(unknown)} is not among {', '.join(choices)}")
        return names

    parser.add_argument(flag, type=parse, default=[], metavar="NAME,...", help=f"any of {', '.join(choices)}")
