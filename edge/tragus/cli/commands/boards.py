from argparse import ArgumentParser, Namespace

from tragus.service.boards import list_board_names, load_board


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("board", nargs="?", help="the profile to describe in full (default: list them all)")


def run(options: Namespace) -> None:
    if options.board:
        print(load_board(options.board).format_description())
        return
    for name in list_board_names():
        print(f"{name:26}{load_board(name).title}")
