"""A cloud's images live and end with its machines, so the account itself has none."""

from seatrial.sandboxes.images import Build, Image, Images
from seatrial.sandboxes.ledger import Entry


class NoImages(Images):
    """It is there for its ledger, which has the claims on the account's machines."""

    async def find(self, name: str) -> Image | None:
        return None

    async def pull(self, reference: str) -> None:
        raise NotImplementedError

    async def build(self, build: Build) -> None:
        raise NotImplementedError

    async def note_made(self, image: Image) -> None:
        raise NotImplementedError

    async def remove(self, entry: Entry) -> None:
        raise NotImplementedError

    async def stored_bytes(self) -> int:
        return 0
