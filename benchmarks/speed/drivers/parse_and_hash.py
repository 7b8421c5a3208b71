"""A baseline for reading a ledger. It only parses each line, with Pairtrial's own parser, and hashes it.

usage: python parse_and_hash.py FOLDER
"""

import sys
from hashlib import sha256
from pathlib import Path

import msgspec


def main(folder: Path) -> None:
    parse = msgspec.json.Decoder().decode
    for path in folder.rglob("*.jsonl"):
        with path.open("rb") as file:
            for line in file:
                parse(line)
                sha256(line).hexdigest()


main(Path(sys.argv[1]))
