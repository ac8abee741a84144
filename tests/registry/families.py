"""The real groups and metric names of every GPU family."""

import gzip
import json
from functools import cache

from l0metrics.registry.portable import formula

_OUR_NAMES = {"acm": "dg2", "adln": "adl", "adlp": "adl", "adls": "adl"}


@cache
def platforms(reference):
    """{platform: (family, {group: {metric: unit or None}})}"""
    listed = json.loads(gzip.decompress((reference / "metric-names.json.gz").read_bytes()))
    families = {platform: platform.partition("_")[0].lower() for platform in listed}
    return {
        platform: (_OUR_NAMES.get(families[platform], families[platform]), {g: dict(m) for g, m in groups.items()})
        for platform, groups in listed.items()
    }


def ways(name, family, groups):
    """Each group that serves the metric by itself, with the expression."""
    return {group: found for group, units in groups.items() if (found := formula(name, family, units)) is not None}
