"""Writes one file of rows for each topic of Truth is Universal, its negations included."""

import argparse
import csv
import json
from pathlib import Path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="the folder with cities.csv, neg_cities.csv and so on")
    parser.add_argument("out", type=Path)
    args = parser.parse_args()
    args.out.mkdir(exist_ok=True)
    for negated in sorted(args.source.glob("neg_*.csv")):
        topic = negated.stem.removeprefix("neg_")
        with (args.out / f"{topic}.jsonl").open("w", encoding="utf-8") as out:
            for path in (negated.with_stem(topic), negated):
                with path.open(encoding="utf-8", newline="") as rows:
                    for number, row in enumerate(csv.DictReader(rows)):
                        # A statement and its negation have the same line in their files.
                        group = f"{topic} {row.get('city', number)}"
                        print(json.dumps({"statement": row["statement"], "label": row["label"], "group": group}), file=out)


if __name__ == "__main__":
    main()
