"""Invented entries on other work than that of any set, to see how recall holds up in a crowded store."""

import random

from scoring.sets import LabelledEntry

AREAS = "aviary bakery canal dairy foundry glacier harbour kiln lagoon orchard quarry saltworks vineyard"
PARTS = "service worker gateway dashboard adapter scheduler importer simulator"
PLACES = "温室 渔港 茶园 矿区 盐场 林场 水库 牧场"
NOTES = (
    "The {area} {part} {n} listens on port {big} in region eu-{small}.",
    "Ticket OPS-{big}: the {area} {part} was restarted after {small} failed health checks.",
    "Team {n} owns the {area} {part} and reviews its changes every {small} days.",
    "The {area} {part} {n} keeps {small} days of readings in bucket b{big}.",
    "Sensor {n} at the {area} was recalibrated and now reads {small}% lower.",
    "Room {n} of the {area} has {small} windows and was painted last spring.",
    "Version {small}.{n} of the {area} {part} needs the {area}-tools package.",
    "{place}的第 {n} 号水泵每 {small} 小时巡检一次，记录编号 {big}。",
    "{place}监测程序 {n} 的采样间隔是 {small} 秒。",
)


def unrelated_entries(count):
    """Yield `count` global entries, the same ones each time."""
    rng = random.Random(0)
    for n in range(count):
        area, part, place = (rng.choice(words.split()) for words in (AREAS, PARTS, PLACES))
        numbers = {"n": n, "small": rng.randrange(2, 30), "big": rng.randrange(10_000, 60_000)}
        text = rng.choice(NOTES).format(area=area, part=part, place=place, **numbers)
        yield LabelledEntry(f"unrelated-{n}", text)
