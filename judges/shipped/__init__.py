"""The judge that ``predict`` uses when it is given none. docs/shipped-judge.md describes it."""

from pathlib import Path

PATH = Path(__file__).with_name("captions.judge")
