"""Real PostgreSQL, Redis and S3 servers, each a process of ours on a free loopback port."""

import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import boto3
import httpx
import psycopg
import redis

from tests.support.server import until

TOOLS = Path(__file__).parents[2] / ".tools/bin"  # where .ci/run installs what is missing


class Missing(Exception):
    """A program is not installed."""


def program(name, *other_folders):
    path = os.pathsep.join([os.environ["PATH"], *map(str, other_folders), str(TOOLS)])
    if found := shutil.which(name, path=path):
        return Path(found)
    raise Missing(f"{name} is not installed")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class _Server:
    stop_signal = signal.SIGTERM
    user = None
    variables = {}

    def __enter__(self):
        # Not under pytest's folder, which another user cannot enter.
        self.folder = Path(tempfile.mkdtemp(prefix="unlearnd-test-"))
        self.port = free_port()
        try:
            self.prepare()
            self.start()
        except BaseException:
            shutil.rmtree(self.folder)
            raise
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def prepare(self):
        """Once, before the first start."""

    def start(self):
        log = self.folder / "server.log"
        with log.open("a") as output:
            self.process = subprocess.Popen(
                self.command(),
                cwd=self.folder,
                env=os.environ | self.variables,
                stdout=output,
                stderr=output,
                user=self.user,
            )

        def is_up():
            assert self.process.poll() is None, log.read_text()
            try:
                return self.answers()
            except (OSError, psycopg.OperationalError, httpx.TransportError):
                return False

        until(is_up)

    def answers(self):
        socket.create_connection(("127.0.0.1", self.port)).close()
        return True

    def stop(self):
        self.process.send_signal(self.stop_signal)
        self.process.wait(timeout=60)


class Postgres(_Server):
    stop_signal = signal.SIGQUIT  # no goodbye and no checkpoint, as in a crash
    user = "nobody" if os.geteuid() == 0 else None  # it refuses root

    def prepare(self):
        debian = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
        self.bin = program("initdb", *debian).resolve().parent
        if self.user:
            shutil.chown(self.folder, self.user)
        options = ["--username=postgres", "--auth=trust", "--encoding=UTF8", "--locale=C"]
        subprocess.run(
            [self.bin / "initdb", "data", "--no-sync", *options],
            cwd=self.folder,
            user=self.user,
            check=True,
            capture_output=True,
        )

    def command(self):
        where = ["-D", "data", "-h", "127.0.0.1", f"-p{self.port}", "-k", ""]
        return [self.bin / "postgres", *where, "-F"]  # no fsync: the machine outlives every crash

    def answers(self):
        return self.execute("SELECT 1")

    def url(self, database="postgres"):
        return f"postgresql://postgres@127.0.0.1:{self.port}/{database}"

    def execute(self, statement, url=None):
        with psycopg.connect(url or self.url(), autocommit=True) as connection:
            connection.execute(statement)
        return True

    def new_database(self):
        name = f"test_{secrets.token_hex(4)}"
        self.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def restricted(self, url):
        """Returns a migrated database's URL for a role that owns nothing, as the manual advises."""
        role = f"role_{secrets.token_hex(4)}"
        self.execute(
            f"CREATE ROLE {role} LOGIN; ALTER ROLE {role} SET client_min_messages = error;"
            f"GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO {role};"
            f"GRANT USAGE ON ALL SEQUENCES IN SCHEMA public TO {role};"
            f"REVOKE UPDATE, DELETE ON audit_log FROM {role}",
            url,
        )
        return url.replace("postgres@", f"{role}@")


class Redis(_Server):
    stop_signal = signal.SIGKILL

    def command(self):
        options = ["--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]
        return [program("redis-server"), *options]

    def prepare(self):
        self.url = f"redis://127.0.0.1:{self.port}/0"

    def wipe(self):
        with redis.Redis.from_url(self.url) as client:
            client.flushall()
            client.client_kill_filter(_type="pubsub")


class TlsRedis(Redis):
    """Its certificate is its own authority, and names 127.0.0.1 alone."""

    def prepare(self):
        self.certificate = self.folder / "certificate.pem"
        options = "-x509 -newkey ed25519 -nodes -days 1 -keyout key.pem -out certificate.pem"
        name = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
        command = [program("openssl"), "req", *options.split(), *name]
        subprocess.run(command, cwd=self.folder, check=True, capture_output=True)

    def command(self):
        files = ["--tls-cert-file", self.certificate, "--tls-key-file", "key.pem"]
        tls = ["--port", "0", "--tls-port", str(self.port), "--tls-auth-clients", "no", *files]
        return [*super().command(), *tls]


class S3(_Server):
    """moto. It forgets everything when it stops."""

    def command(self):
        return [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(self.port)]

    def prepare(self):
        self.environment = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.port}",
            "AWS_ENDPOINT_URL_S3": f"http://127.0.0.1:{self.port}",
            "AWS_ACCESS_KEY_ID": "testing",
            "AWS_SECRET_ACCESS_KEY": "testing-secret",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        self.client = boto3.client(
            "s3",
            endpoint_url=self.environment["AWS_ENDPOINT_URL"],
            aws_access_key_id="testing",
            aws_secret_access_key="testing-secret",
            region_name="us-east-1",
        )

    def new_store(self, **options):
        bucket = f"test-{secrets.token_hex(4)}"
        self.client.create_bucket(Bucket=bucket, **options)
        return f"s3://{bucket}/unlearnd"

    def object(self, store_url, name):
        bucket, _, prefix = store_url.removeprefix("s3://").partition("/")
        return {"Bucket": bucket, "Key": f"{prefix}/{name}"}

    def hold(self, store_url, name, status="ON"):
        """Sets a legal hold. The store must have been made with `ObjectLockEnabledForBucket`."""
        where = self.object(store_url, name)
        self.client.put_object_legal_hold(**where, LegalHold={"Status": status})

    def names(self, store_url):
        bucket, _, prefix = store_url.removeprefix("s3://").partition("/")
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=bucket)
        return [o["Key"].removeprefix(f"{prefix}/") for p in pages for o in p.get("Contents", [])]


class Minio(S3):
    """A real S3 server. It keeps its objects when it stops."""

    stop_signal = signal.SIGKILL
    variables = {
        "MINIO_ROOT_USER": "testing",
        "MINIO_ROOT_PASSWORD": "testing-secret",
        "MINIO_BROWSER": "off",
        "MINIO_UPDATE": "off",  # or it would ask its maker's server for a newer release
    }

    def command(self):
        options = ["--quiet", "--certs-dir", "certificates", "--address", f"127.0.0.1:{self.port}"]
        return [program("minio"), "server", *options, "data"]

    def answers(self):
        url = f"{self.environment['AWS_ENDPOINT_URL']}/minio/health/cluster"
        return httpx.get(url, trust_env=False).is_success


class SmallDisk:
    """A few MiB of memory, mounted in a user namespace of their own, which needs no privileges.

    Other processes reach it as `path`. One that resolves links must be started by `enter`.
    """

    def __init__(self, mount_point, mebibytes):
        self.mount_point, self._size = mount_point, f"size={mebibytes}m"

    def __enter__(self):
        self.mount_point.mkdir()
        script = 'mount -t tmpfs -o "$1" tmpfs "$2" && echo mounted && exec cat'
        namespace = [program("unshare"), "--map-root-user", "--mount"]
        self._holder = subprocess.Popen(
            [*namespace, "sh", "-c", script, "sh", self._size, self.mount_point],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        if not self._holder.stdout.readline():
            self._holder.communicate()
            raise Missing("this system allows no user namespaces")
        self.path = Path(f"/proc/{self._holder.pid}/root{self.mount_point}")
        target = ["--target", str(self._holder.pid), "--user", "--mount"]
        self.enter = [program("nsenter"), *target, "--preserve-credentials", f"--wd={Path.cwd()}"]
        return self

    def __exit__(self, *_):
        self._holder.communicate()

    def fill(self):
        total = shutil.disk_usage(self.path).total
        assert total < 2**28, "this must never be a real disk"
        with (self.path / "filler").open("ab", buffering=0) as filler, suppress(OSError):
            for _ in range(total // 2**16 + 1):
                filler.write(bytes(2**16))

    def free(self):
        (self.path / "filler").unlink()
