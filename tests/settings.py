"""In-process tests use SQLite, or PostgreSQL with TEST_DATABASE=postgresql. The caller's own settings never apply."""

import atexit
import os
import shutil
import tempfile

for _name in [name for name in os.environ if name.startswith("GPUQUOTA_") and name != "GPUQUOTA_CACHE_DIR"]:
    del os.environ[_name]
os.environ["GPUQUOTA_DATA_DIR"] = tempfile.mkdtemp(prefix="gpuquota-tests-")
atexit.register(shutil.rmtree, os.environ["GPUQUOTA_DATA_DIR"])
os.environ["GPUQUOTA_SECRET_KEY"] = "for tests"
if os.environ.get("TEST_DATABASE") == "postgresql":
    os.environ["GPUQUOTA_DATABASE_URL"] = "postgres://postgres@127.0.0.1:1/postgres"  # conftest sets the port

from portal.settings import *  # noqa: E402, F403
from portal.settings import BROKER_DIR, DATA_DIR, DATABASES  # noqa: E402

BROKER_DIR.mkdir()
if "sqlite" in DATABASES["default"]["ENGINE"]:
    DATABASES["default"]["TEST"] = {"NAME": str(DATA_DIR / "test.sqlite3")}
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
WHITENOISE_AUTOREFRESH = True  # or each new client lists every static file
