"""`whisper-trt withdraw`: takes back a talk that `mic --share` or `stream --share` began."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("link", metavar="LINK", help="the talk's link, as --share printed it")


def run(arguments: argparse.Namespace) -> int:
    from whisper_trt.clients.sharing import withdraw

    withdraw(arguments.link)
    print("The talk is withdrawn.")
    return 0
