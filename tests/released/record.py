"""Writes a release's record by running that release: python -m tests.released.record NAME CHECKOUT"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

from quotas.sandbox import stores
from tests.released.databases import PostgreSQL, SQLite
from tests.released.releases import HERE, run


def record(target, tree, scratch):
    with stores.postgres(scratch / "postgres") as server:
        for kind, database in (("sqlite", SQLite(scratch)), ("postgresql", PostgreSQL(server))):
            place = {"directory": scratch, "database": database, "tree": tree}
            secrets = json.loads(run(target / "fill.py", **place))
            (target / f"{kind}.sql").write_text(database.dump())
            asked = json.loads(run(target / "ask.py", given=secrets, **place))
            calls = ",\n".join(json.dumps(call, separators=(",", ":")) for call in asked)
            (target / f"{kind}.json").write_text(f'{{"now": "{secrets["now"]}", "calls": [\n{calls}\n]}}\n')

    parts = json.loads(run(HERE / "interface.py", directory=scratch, tree=tree))
    blocks = []
    for part, subjects in sorted(parts.items()):
        lines = ",\n".join(f"  {json.dumps(key)}: {json.dumps(names)}" for key, names in sorted(subjects.items()))
        blocks.append(f'"{part}": {{\n{lines}\n}}')
    (target / "interface.json").write_text("{" + ",\n".join(blocks) + "}\n")
    shutil.copyfile(tree / "deploy/helm/gpuquota/values.yaml", target / "values.yaml")


if __name__ == "__main__":
    name, checkout = sys.argv[1:]
    with tempfile.TemporaryDirectory() as directory:
        record(HERE / name, Path(checkout).resolve(), Path(directory))
