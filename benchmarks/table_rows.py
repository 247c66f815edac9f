"""The rows of a CSV file with the columns `sentence` and `image`, for both sides to read."""

import csv
from pathlib import Path


def read_rows(table: str | Path) -> list[tuple[str, str]]:
    """Each sentence with the absolute path of its picture. Rows that lack either are left out."""
    with open(table, encoding="utf-8-sig", newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["sentence"] and row["image"]]
    return [(row["sentence"], str(Path(table).resolve().parent / row["image"])) for row in rows]


def write_rows(table: Path, rows: list[tuple[str, str]]) -> None:
    with table.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("sentence", "image"), *rows])
