import json
import os
import subprocess
from pathlib import Path


def test_node_pg_cannot_tell(bench, node_folder):
    with subprocess.Popen(
        ["node", Path(__file__).with_name("node_client.js")],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env={**os.environ, "NODE_PATH": str(node_folder / "node_modules")},
    ) as node:

        def scenario(dsn):
            print(dsn, file=node.stdin, flush=True)
            return json.loads(node.stdout.readline())

        seen, rows = bench.same_everywhere(scenario)
    assert seen == [[1], [2], "committing 1", "committing 1", "23505", [1, 2]]
    assert rows == [1, 2]
