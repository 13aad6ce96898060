"""The webhooks' own certificate, and their registration with the API server."""

import base64
import ipaddress
import logging
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from operator import itemgetter
from pathlib import Path
from typing import NoReturn

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from django.conf import settings

from quotas.kube.client import Cluster, ClusterError, Json
from quotas.kube.formats.webhooks import HOLDING_NAMES, KINDS, path_of, with_holding_webhooks

log = logging.getLogger(__name__)

CERTIFICATE, KEY = "tls.crt", "tls.key"
LIFETIME = timedelta(days=3650)
UPKEEP_SECONDS = 10

Pair = dict[str, bytes]


def new_certificate(host: str) -> Pair:
    """Signed by itself, so it is its own `caBundle`."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "gpuquota webhooks")])
    address = x509.IPAddress(ipaddress.ip_address(host)) if host[-1].isdigit() else x509.DNSName(host)
    builder = x509.CertificateBuilder(
        name, name, key.public_key(), x509.random_serial_number(), now - timedelta(days=1), now + LIFETIME
    )
    builder = builder.add_extension(x509.SubjectAlternativeName([address]), critical=False)
    pem = serialization.Encoding.PEM
    return {
        CERTIFICATE: builder.sign(key, hashes.SHA256()).public_bytes(pem),
        KEY: key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()),
    }


def write_pair(directory: Path, pair: Pair) -> None:
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    for name, content in pair.items():
        if not (directory / name).exists() or (directory / name).read_bytes() != content:
            draft = directory / f"{name}.new"
            draft.touch(mode=0o600)
            draft.write_bytes(content)
            draft.replace(directory / name)


def settle_certificate(cluster: Cluster, name: str, service: str, directory: Path) -> None:
    """The Secret is the truth, so replicas agree. Deleting it makes a new certificate."""
    secrets = f"/api/v1/namespaces/{settings.NAMESPACE}/secrets"
    found = cluster.find(f"{secrets}/{name}")
    if not found or not found.get("data"):
        pair = new_certificate(f"{service}.{settings.NAMESPACE}.svc")
        data = {key: base64.b64encode(content).decode() for key, content in pair.items()}
        with suppress(ClusterError):  # another replica may be first; any other failure shows below
            if found:
                cluster.patch(f"{secrets}/{name}", {"metadata": _version_of(found), "data": data})
            else:
                cluster.create(secrets, {"metadata": {"name": name}, "data": data})
        found = cluster.get(f"{secrets}/{name}")
    if not {CERTIFICATE, KEY} <= found.get("data", {}).keys():
        raise ClusterError(0, f"the Secret {name} lacks {CERTIFICATE} or {KEY}, and could not be given them")
    write_pair(directory, {key: base64.b64decode(found["data"][key]) for key in (CERTIFICATE, KEY)})
    bundle = found["data"][CERTIFICATE]
    for path in (path_of(kind, name) for kind in KINDS):
        configuration = cluster.find(path) or {}
        hooks = configuration.get("webhooks", ())
        if any(hook["clientConfig"].get("caBundle") != bundle for hook in hooks):
            trusting = [hook | {"clientConfig": hook["clientConfig"] | {"caBundle": bundle}} for hook in hooks]
            cluster.patch(path, {"metadata": _version_of(configuration), "webhooks": trusting})


def keep_certificate(kubeconfig: Path | None, name: str, service: str, directory: Path, ready: threading.Event) -> None:
    while True:
        try:
            with Cluster.connect(kubeconfig) as cluster:
                settle_certificate(cluster, name, service, directory)
                settle_holding_webhooks(cluster, name)
        except (ClusterError, OSError) as error:
            log.warning("Could not settle the webhooks' certificate and configurations: %s", error)
        if (directory / KEY).exists():
            ready.set()
        threading.Event().wait(UPKEEP_SECONDS if ready.is_set() else 1)


def settle_holding_webhooks(cluster: Cluster, name: str) -> bool:
    """Makes them follow the webhooks that they are copies of. False if there are none to copy."""
    path = path_of(KINDS[1], name)
    configuration = cluster.find(path) or {}
    hooks = configuration.get("webhooks") or []
    wanted = with_holding_webhooks(hooks)
    if sorted(wanted, key=itemgetter("name")) != sorted(hooks, key=itemgetter("name")):
        cluster.patch(path, {"metadata": _version_of(configuration), "webhooks": wanted})
    return any(hook["name"] in HOLDING_NAMES for hook in hooks)


def keep_holding_webhooks(kubeconfig: Path | None, name: str) -> NoReturn:
    while True:
        try:
            with Cluster.connect(kubeconfig) as cluster:
                if not settle_holding_webhooks(cluster, name):
                    log.warning("No ValidatingWebhookConfiguration %s has a webhook of the portal", name)
        except (ClusterError, OSError) as error:
            log.warning("Could not settle the webhooks that take holds: %s", error)
        time.sleep(UPKEEP_SECONDS)


def register(cluster: Cluster, configurations: list[Json]) -> None:
    for configuration in configurations:
        wanted: Json = configuration | {"webhooks": with_holding_webhooks(configuration["webhooks"])}
        path = path_of(wanted["kind"], wanted["metadata"]["name"])
        if cluster.find(path):
            cluster.patch(path, {"webhooks": wanted["webhooks"]})
        else:
            cluster.create(path_of(wanted["kind"]), wanted)


def unregister(cluster: Cluster, name: str) -> Iterator[str]:
    for kind in KINDS:
        try:
            found = cluster.find(path_of(kind, name))
        except ClusterError as error:
            if error.status != 403:  # a portal that may not read them has not registered them
                raise
            return
        if found and all(hook["name"].endswith(".gpuquota.io") for hook in found.get("webhooks", ())):
            cluster.delete(path_of(kind, name))
            yield f"Removed {kind} {name}"


def _version_of(item: Json) -> Json:
    return {"resourceVersion": item["metadata"]["resourceVersion"]}
