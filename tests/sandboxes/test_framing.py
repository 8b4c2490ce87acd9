import random

from seatrial.sandboxes.output import CappedOutput
from seatrial.sandboxes.shell import MarkedStream

MARK = b"0123456789abcdef01234567"


def test_output_survives_any_split_into_pieces():
    chance = random.Random(3)
    for _ in range(2000):
        near_misses = [MARK[:length] + b"!" for length in (1, 12, 23)]
        parts = chance.choices(
            [*near_misses, b"\n", b"\0", chance.randbytes(40)], k=chance.randrange(9)
        )
        output = b"".join(parts) + MARK[: chance.randrange(8)]
        wire = MARK + b"41\n" + output + MARK + b"7 0\nlate"
        cuts = sorted(chance.choices(range(len(wire)), k=chance.randrange(12)))
        stream = MarkedStream(MARK, kept := CappedOutput(), lines_due=2)
        for start, end in zip([0, *cuts], [*cuts, len(wire)], strict=True):
            stream.feed(wire[start:end])
        stream.flush()
        assert (bytes(kept), stream.lines) == (output, [b"41", b"7 0"])


def test_a_cap_keeps_both_ends_and_counts_the_rest():
    output = CappedOutput(limit=6)
    for piece in (b"ab", b"cdefg", b"", b"hij"):
        output.write(piece)
    assert bytes(output) == b"abc\n[4 bytes omitted]\nhij"
