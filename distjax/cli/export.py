"""`distjax export`."""

import argparse

from distjax.cli.parsing import add_loading, given_settings

SUMMARY = "Write a run's policy as an ONNX model."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "distjax export RUN [--out policy.onnx] [--group.setting X]"
    parser.add_argument(
        "--out", metavar="FILE", dest="file", default="policy.onnx", help="default: policy.onnx"
    )
    add_loading(parser, plays=False)


def run(parsed: argparse.Namespace) -> None:
    from distjax.policy.export import export

    options = {"weights": parsed.weights, "allow_import": parsed.allow_import}
    print("wrote", export(parsed.run, parsed.file, given_settings(parsed), **options))
