"""The archives beside this file: a tiny model, and what each release stored when it ran on it."""

import zipfile
from pathlib import Path


def unpack(name, root):
    with zipfile.ZipFile(Path(__file__).with_name(name)) as archive:
        for member in (member for member in archive.namelist() if not member.endswith("/")):
            (root / member).parent.mkdir(parents=True, exist_ok=True)
            (root / member).write_bytes(archive.read(member).replace(b"@ROOT@", bytes(root)))
    return root
