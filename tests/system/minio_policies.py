"""MinIO users whose access is restricted by an IAM policy."""

import json
import os
import re
import uuid
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from minio import MinioAdmin
from minio.credentials import StaticProvider

STORAGE_PAGE = Path(__file__).parents[2] / "docs" / "storage.md"


class Credentials(NamedTuple):
    access_key: str
    secret_key: str


def create_user(server, policy):
    """Create a user with the IAM `policy` on the MinIO `server`, and return its `Credentials`.

    `server` is an `S3Server`, whose root credentials must still be in the environment.
    """
    root_credentials = StaticProvider(
        os.environ["AWS_ACCESS_KEY_ID"], os.environ["AWS_SECRET_ACCESS_KEY"]
    )
    admin = MinioAdmin(
        endpoint=urlsplit(server.endpoint).netloc, credentials=root_credentials, secure=False
    )
    credentials = Credentials(f"user-{uuid.uuid4().hex[:12]}", uuid.uuid4().hex)
    policy_name = f"{credentials.access_key}-policy"
    admin.policy_add(policy_name, policy=policy)
    admin.user_add(*credentials)
    admin.policy_set(policy_name, user=credentials.access_key)
    return credentials


def read_documented_example(language, heading):
    """Return the first code block in `language` below `heading` in the storage documentation."""
    pattern = rf"(?ms)^#+ {heading}\n.*?^```{language}\n(.*?)^```"
    return re.search(pattern, STORAGE_PAGE.read_text())[1]


def make_policy(bucket_name, heading_by_prefix):
    """Return the union of documented IAM policies, each applied to one prefix of a bucket.

    A prefix has no final slash, and a heading names a policy: `{"photos": "Read a prefix"}`.
    """
    statements = []
    for prefix, heading in heading_by_prefix.items():
        text = read_documented_example("json", heading)
        policy = json.loads(text.replace("BUCKET", bucket_name).replace("PREFIX", prefix))
        statements += policy["Statement"]
    return policy | {"Statement": statements}
