"""Installing programs from conda-forge, without root and without conda."""

import hashlib
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from seatrial.errors import SandboxError
from seatrial.sandboxes.locks import locked
from seatrial.sandboxes.options import SandboxOptions


def short_hash(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:12]


async def install_once(specs: Sequence[str], title: str, options: SandboxOptions) -> Path:
    """Gives a prefix in the cache that has these host programs."""
    prefix = options.cache_dir / "tools" / short_hash(list(specs))
    if not (prefix / "complete").exists():
        async with locked(options.cache_dir / "locks" / prefix.name):
            if not (prefix / "complete").exists():
                options.notify(f"Installing {title} from conda-forge")
                await install(specs, prefix, options)
                (prefix / "complete").touch()
    return prefix


async def install(
    specs: Sequence[str], prefix: Path, options: SandboxOptions, *, for_image: bool = False
) -> None:
    """Install into `prefix`, for this host, or `for_image` to serve as an image's /usr."""
    import platform

    import rattler

    cache = options.cache_dir / "conda"
    arm = platform.machine() in ("aarch64", "arm64")
    subdir: Literal["linux-aarch64", "linux-64"] = "linux-aarch64" if arm else "linux-64"
    system = [each.into_generic() for each in rattler.VirtualPackage.detect()]
    if for_image:
        versions = {"__unix": "0", "__linux": "5.14", "__glibc": "2.34"}
        system = [
            rattler.GenericVirtualPackage(
                rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0")
            )
            for name, version in versions.items()
        ]
        specs = [spec.replace("{subdir}", subdir) for spec in specs]
    try:
        gateway = rattler.Gateway(cache_dir=cache / "indexes")
        records = await rattler.solve(
            ["conda-forge"],
            specs,
            gateway,
            platforms=[subdir, "noarch"] if for_image else None,
            virtual_packages=system,
        )
        await rattler.install(
            records,
            prefix,
            cache_dir=cache / "packages",
            execute_link_scripts=False,
            show_progress=sys.stderr.isatty(),
            alternative_target_prefix="/usr" if for_image else None,
        )
    except Exception as error:  # Its exceptions have no common base.
        remedy = "Behind a proxy, set HTTPS_PROXY and SSL_CERT_FILE"
        raise SandboxError(f"cannot install from conda-forge: {error}. {remedy}") from error
