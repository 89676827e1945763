import os
import uuid
from contextlib import contextmanager
from urllib.parse import urlsplit

import psycopg
import pytest

VARIABLE = "QUOTAMARK_TEST_POSTGRES_URL"


@contextmanager
def new_database():
    """The URL of an empty database, which is dropped afterwards."""
    server = os.environ.get(VARIABLE)
    if not server:
        pytest.skip(f"{VARIABLE} does not name a PostgreSQL server")
    name = f"quotamark_{uuid.uuid4().hex}"
    with psycopg.connect(server, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name} ENCODING 'UTF8' TEMPLATE template0")
        try:
            yield urlsplit(server)._replace(path=f"/{name}").geturl()
        finally:
            connection.execute(f"DROP DATABASE {name} WITH (FORCE)")
