"""Rows of the table, and how samples are taken."""

import random
import statistics
from typing import NamedTuple


class Row(NamedTuple):
    measure: str
    result: str
    target: str
    met: bool


def at_most(measure, value, limit, unit="", note=""):
    shown = f"{value:.2f}" if isinstance(value, float) else f"{value:,}"
    return Row(measure, f"{shown}{unit} {note}".strip(), f"at most {limit:,}{unit}", value <= limit)


def ratio(measure, took_s, base_s, limit):
    return at_most(measure, took_s / base_s, limit, "x", f"({took_s * 1000:,.1f} / {base_s * 1000:,.1f} ms)")


async def medians(rounds, *samplers):
    """Each round calls every sampler once, in a new order. The first warms up, and does not count."""
    samples, rng = {sampler: [] for sampler in samplers}, random.Random(0)
    for _ in range(rounds + 1):
        for sampler in rng.sample(samplers, len(samplers)):
            samples[sampler].append(await sampler())
    return [statistics.median(each[1:]) for each in samples.values()]
