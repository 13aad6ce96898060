"""Programs from conda-forge, downloaded once into a cache."""

import asyncio
import fcntl
import os
import platform
import re
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

import platformdirs

from quotas.sandbox.errors import SandboxError, sandbox_extra

CHANNEL = "conda-forge"
KIND_ADVICE = """\
Use a kind cluster instead of the sandbox:

    kind create cluster --kubeconfig kind.yaml
    gpuquota up --kubeconfig kind.yaml

then give its scheduler the configuration that `gpuquota scheduler-config` prints (see docs/cluster.md)."""


def cache_directory() -> Path:
    return Path(os.environ.get("GPUQUOTA_CACHE_DIR") or platformdirs.user_cache_dir("gpuquota")).absolute()


def install(*specs: str) -> Path:
    """The bin directory of an environment that holds these packages. Only the first call needs the network."""
    name = re.sub(r"[^\w.]+", "-", "_".join(sorted(specs)))
    return cached(name, lambda prefix: asyncio.run(_download(specs, prefix))) / "bin"


def cached(name: str, fill: Callable[[Path], object]) -> Path:
    """A directory in the cache, which `fill` makes once, however many processes ask for it."""
    prefix = cache_directory() / "environments" / name
    complete = prefix / ".complete"  # written last, so that an interrupted install is done again
    if not complete.exists():
        try:
            prefix.parent.mkdir(parents=True, exist_ok=True)
            with prefix.with_name(f"{name}.lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                if not complete.exists():
                    shutil.rmtree(prefix, ignore_errors=True)
                    fill(prefix)
                    complete.touch()
        except OSError as error:
            raise SandboxError(f"Cannot write the cache: {error}. Set GPUQUOTA_CACHE_DIR to another place.") from error
    return prefix


def clone(programs: Path, prefix: Path) -> Path:
    """Repeat an `install` at another prefix, from the cache. A plain copy would still point into the original."""
    with sandbox_extra():
        import rattler

    records: list[rattler.RepoDataRecord] = [
        rattler.PrefixRecord.from_path(path) for path in programs.parent.glob("conda-meta/*.json")
    ]
    asyncio.run(rattler.install(records, prefix, cache_dir=cache_directory() / "packages", show_progress=False))
    return prefix / "bin"


async def _download(specs: tuple[str, ...], prefix: Path) -> None:
    with sandbox_extra():
        import rattler
        from rattler.exceptions import FetchRepoDataError, GatewayError, InstallerError, IoError, SolverError

    wanted = ", ".join(specs)
    print(f"Downloading {wanted} from conda-forge into {cache_directory()} (once)", file=sys.stderr)
    try:
        gateway = rattler.Gateway(cache_directory() / "index", show_progress=True)
        records = await rattler.solve([CHANNEL], specs, gateway, virtual_packages=rattler.VirtualPackage.detect())
        await rattler.install(records, prefix, cache_dir=cache_directory() / "packages", show_progress=True)
    except SolverError as error:
        machine = f"{platform.system()} on {platform.machine()}"
        raise SandboxError(f"conda-forge has no build of {wanted} for {machine}. {KIND_ADVICE}") from error
    except (FetchRepoDataError, GatewayError, InstallerError, IoError) as error:
        raise SandboxError(
            f"Could not download {wanted} from conda-forge: {error}\nCheck the network and the disk, and try again."
        ) from error
