"""`neuronet info`: describe a file that neuronet wrote."""

import argparse

from experts.commands.flags import print_next_command
from trajectory.file_info import describe_file


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="FILE", help="a model, pool, journal, bar file or other output, or a report")


def execute_command(args: argparse.Namespace) -> None:
    description = describe_file(args.path)
    print(description)
    if description.next_command:
        print_next_command(*description.next_command)
