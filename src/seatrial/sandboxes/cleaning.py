"""Emptying the caches of all that no live job uses."""

import os
from collections.abc import Callable
from dataclasses import dataclass

from seatrial.errors import SandboxError
from seatrial.sandboxes import starter_image
from seatrial.sandboxes.claims import Claim, live_claims
from seatrial.sandboxes.ledger import Entry, Ledger, remove_folder, size_of
from seatrial.sandboxes.options import SandboxOptions
from seatrial.sandboxes.providers import ENV_NAMES, Providers


@dataclass
class Cleaner:
    options: SandboxOptions
    show: Callable[[str, int | None], None]
    dry_run: bool
    everything: bool
    """Also what makes the next start quick: the container runtime and the starter image."""

    async def run(self) -> int:
        """Gives the bytes freed. Folders go first, since it takes some room to remove an image."""
        root = self.options.cache_dir
        if not root.is_dir():
            return 0
        shared = Ledger(root, "folders", None)
        freed = await self._evict(shared, shared.folders())
        freed += await self._remove_unless_busy(shared, "downloads", "conda", "compose")
        stores = sorted(path.name for path in root.glob("ledger/*"))
        dead = set(root.glob("claims/*/*.claim")) - live_claims(root / "claims").keys()
        littered = {_provider_of(claim.parent.name) for claim in dead}
        if self.dry_run:
            for ledger in (Ledger(root, store, None) for store in stores):
                freed += await self._evict(ledger, ledger.stored())
            for name in sorted(littered):
                self.show(f"what a killed job left on {name}", None)
        else:
            for claim in Claim.take_over_dead(root / "claims" / "ray"):
                claim.discard()
            names = {*map(_provider_of, stores), *littered} - {"native"}
            if (root / "tools").exists() and (root / f"native-{os.geteuid()}").exists():
                names.add("native")
            for name in sorted(names.intersection(ENV_NAMES)):
                freed += await self._clean_provider(name)
        return freed + await self._remove_unless_busy(shared, *["tools"] * self.everything)

    async def _clean_provider(self, name: str) -> int:
        """Opening it removes what killed jobs left there."""
        try:
            async with Providers(name, self.options) as providers:
                images = (await providers.open(name)).images
                before = await images.stored_bytes()
                await images.adopt_strays()
                entries = images.ledger.stored()
                freed = await self._evict(images.ledger, [e for e in entries if e.kind == "volume"])
                await self._evict(images.ledger, [e for e in entries if e.kind == "image"])
                async with images.ledger.gate(alone=True):
                    if not images.ledger.has_other_users():
                        await images.remove_unfinished()
                return freed + max(0, before - await images.stored_bytes())  # They share layers.
        except (SandboxError, OSError) as error:
            self.options.notify(f"{name} was left as it is: {error}")
            return 0

    async def _evict(self, ledger: Ledger, entries: list[Entry]) -> int:
        entries = [e for e in entries if self.everything or starter_image.NAME not in e.names]
        if self.dry_run:
            gone = [entry for entry in entries if not ledger.is_used(entry)]
        else:
            gone = [entry async for entry in ledger.evict(entries)]
        for entry in gone:
            self.show(entry.names[0], entry.size)
        if kept := len(entries) - len(gone):
            self.options.notify(f"Keeping {kept} that {'is' if kept == 1 else 'are'} in use")
        return sum(entry.size for entry in gone)

    async def _remove_unless_busy(self, ledger: Ledger, *names: str) -> int:
        """Any job may be using these."""
        freed = 0
        for folder in filter(os.path.isdir, (self.options.cache_dir / name for name in names)):
            async with ledger.gate(alone=True):
                if ledger.has_other_users():
                    self.options.notify(f"Keeping {folder} while a job runs")
                    continue
                self.show(str(folder), size := size_of(folder))
                freed += size
                if not self.dry_run:
                    await remove_folder(folder)
        return freed


def _provider_of(store: str) -> str:
    return store.partition("-")[0]
