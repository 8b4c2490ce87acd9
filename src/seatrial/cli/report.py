"""`seatrial report`, in each of its forms. In all, what a task or an agent wrote stays text."""

import csv
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from seatrial.cli.folders import job_folder
from seatrial.cli.text import one_line, printable
from seatrial.reports import JobReport, compare, read_job
from seatrial.reports.sections import Section, comparison_sections, job_sections

_CSV_FIELDS = "attempt outcome reward env seconds input_tokens cached_tokens output_tokens cost_usd"
# Also after a separator, since a spreadsheet may split at one that we did not quote.
_FORMULA = r"""(^|[;,])(?=[\s"]*[-=+@\uff0b\uff0d\uff1d\uff20])"""
_MARKUP = r"(?i)[\\`*\[\]<>|~&$#@]|(?<![^\W_])_|_(?![^\W_])|:(?=/)|(?<=www)\."
_UNSAFE_IN_JSON = "[\x7f-\x9f\u202a-\u202e\u2066-\u2069]"


def main(arguments: dict[str, Any]) -> int:
    jobs = [job for path in arguments["jobs"] for job in read_job(job_folder(path))]
    if len({job.name for job in jobs}) < len(jobs):
        jobs = [msgspec.structs.replace(j, name=str(Path(j.path).parent / j.name)) for j in jobs]
    comparisons = [compare(jobs[0], job) for job in jobs[1:]]
    match arguments["form"]:
        case "json":
            _print_json({"jobs": jobs, "comparisons": comparisons} if comparisons else jobs[0])
        case "csv":
            _print_csv(jobs)
        case "html":
            from seatrial.viewer.page import standalone

            sys.stdout.buffer.write(standalone(jobs, comparisons).encode())  # UTF-8, as it says.
        case "markdown":
            sections = comparison_sections(jobs, comparisons) if comparisons else None
            _print(map(_markdown, sections or job_sections(jobs[0])))
        case _ if comparisons:
            _print(map(_plain, comparison_sections(jobs, comparisons)))
        case _:
            _print_job(jobs[0])
    return 0


def print_report(job: Path) -> None:
    _print_job(read_job(job)[0])


def _print_job(job: JobReport) -> None:
    """The score comes last, where it stays on the screen."""
    _print(map(_plain, reversed(job_sections(job))))


def _print(sections: Iterator[Iterator[str]]) -> None:
    print("\n\n".join("\n".join(lines) for lines in sections))


def _plain(section: Section) -> Iterator[str]:
    yield from map(one_line, section.lines)
    rows = [list(map(one_line, row)) for row in section.table]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    yield from ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
    yield from (f"  | {printable(line)}" for text in section.quotes for line in text.splitlines())


def _markdown(section: Section) -> Iterator[str]:
    def text(raw: str) -> str:
        return re.sub(_MARKUP, r"\\\g<0>", one_line(raw))

    yield from (f"- {text(line)}" for line in section.lines)
    for number, row in enumerate(section.table):
        if number == 0 and section.lines:
            yield ""
        yield f"| {' | '.join(map(text, row))} |"
        if number == 0:
            yield "|---" * len(row) + "|"
    for quote in map(printable, section.quotes):
        fence = "`" * max([2, *map(len, re.findall("`+", quote))]) + "`"
        yield f"\n{fence}text\n{quote}\n{fence}"


def _print_json(document: object) -> None:
    text = msgspec.json.format(msgspec.json.encode(document)).decode()
    text = re.sub(_UNSAFE_IN_JSON, lambda found: f"\\u{ord(found[0]):04x}", text)
    sys.stdout.buffer.write(f"{text}\n".encode())  # UTF-8, whatever the locale.


def _print_csv(jobs: list[JobReport]) -> None:
    writer, fields = csv.writer(sys.stdout, lineterminator="\n"), _CSV_FIELDS.split()
    writer.writerow(["job", "task", "category", *fields, "issues", "labels", "path"])
    for job in jobs:
        for trial in job.trials:
            codes = " ".join(issue.code for issue in trial.issues)
            row = [job.name, trial.task, job.tasks[trial.task].category]
            row += [*(getattr(trial, f) for f in fields), codes, "; ".join(job.labels), trial.path]
            writer.writerow(
                re.sub(_FORMULA, r"\1'", one_line(cell)) if isinstance(cell, str) else cell
                for cell in row
            )
