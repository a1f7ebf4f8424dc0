"""Writes houses.csv, a small synthetic table: no row describes a real house."""

from pathlib import Path

import numpy as np
import polars as pl

ROWS = 600
DISTRICTS = {"harbour": 1.25, "hillside": 1.1, "old town": 1.0, "riverside": 0.85}

random = np.random.default_rng(7)
area = np.exp(random.normal(4.6, 0.35, ROWS)).round()
rooms = np.clip(area / 28 + random.normal(0, 0.8, ROWS), 1, 9).round()
age = random.integers(0, 110, ROWS)
distance = random.gamma(2.5, 2.5, ROWS).round(1)
district = random.choice(list(DISTRICTS), ROWS)

# New houses and old ones both sell at a premium, and distance matters more for small ones.
by_age = 1 + 0.25 * np.exp(-age / 12) + 0.15 * (age / 100) ** 2
by_distance = 0.6 + 0.7 * np.exp(-distance * 22 / area)
price = 5200 * area**0.85 * by_age * by_distance * [DISTRICTS[name] for name in district]
price *= np.exp(random.normal(0, 0.07, ROWS))

pl.DataFrame(
    {
        "area": area.astype(int),
        "rooms": rooms.astype(int),
        "age": pl.Series(age).scatter(random.choice(ROWS, 18, replace=False), None),
        "km_to_centre": distance,
        "district": district,
        "price": price.round(-2).astype(int),
    }
).write_csv(Path(__file__).with_name("houses.csv"))
