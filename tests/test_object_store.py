import json
import subprocess
import urllib.request

import pytest
from moto.server import ThreadedMotoServer

from support import BTE, TINY, user_environment


@pytest.fixture
def bucket():
    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    urllib.request.urlopen(urllib.request.Request(f"{endpoint}/bucket", method="PUT")).close()
    yield user_environment(
        AWS_ENDPOINT_URL=endpoint,
        AWS_ACCESS_KEY_ID="test",
        AWS_SECRET_ACCESS_KEY="test",
        AWS_REGION="us-east-1",
        AWS_EC2_METADATA_DISABLED="true",
        BTE_LAKE="s3://bucket/lake",
    )
    server.stop()


def test_every_command_works_on_s3(bucket, tmp_path):
    def bte(*arguments):
        done = subprocess.run(
            [BTE, *arguments], env=bucket, cwd=tmp_path, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    (tmp_path / "tiny.yaml").write_text(json.dumps(TINY))

    assert bte("run", "tiny.yaml", "--until=stats").endswith("Study: s3://bucket/lake/tiny\n")
    counted = bte(
        "sql",
        "tiny",
        "SELECT count(*) AS n FROM episodes JOIN pairs USING (teammate, partner)",
        "--format=json",
    )
    assert json.loads(counted) == [{"n": 4 * 45}]
    assert "all 12 shards are intact" in bte("check", "tiny")
    assert "results/stats/" in bte("ls", "tiny")
    assert [path.name for path in tmp_path.iterdir()] == ["tiny.yaml"]
