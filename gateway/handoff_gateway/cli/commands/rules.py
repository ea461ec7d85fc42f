"""`rules`: list, try, import and score redaction rules."""

import json
import sys
from collections import Counter
from dataclasses import asdict
from pathlib import Path

import click

from handoff_filters import Redactor, RuleError
from handoff_filters.text import Transcoder, read_toml
from handoff_filters.tools import Score, convert, explain, failed_examples
from handoff_gateway.cli.commands.redact import ScanCommandError, load_redactor, redactor_options
from handoff_gateway.cli.terminal import inert, inert_line, write

_json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def _say(line: str = "") -> None:
    write(inert_line(line) + "\n")


@click.group()
def rules() -> None:
    """List, try, import and score redaction rules."""


@rules.command("list")
@click.option("--rules", "rule_files", multiple=True, metavar="FILE", help="Add a rule file.")
@_json_option
def list_rules(rule_files: tuple[str, ...], as_json: bool) -> None:
    """Show every rule, with the least profile that runs it."""
    columns = ("name", "profile", "confidence", "kind")
    loaded = sorted(load_redactor("live", rule_files).rule_set.rules, key=lambda rule: rule.name)
    if as_json:
        rows = [{key: getattr(rule, key) for key in (*columns, "anchors")} for rule in loaded]
        write(json.dumps(rows, indent=2) + "\n")
        return
    table = [tuple(map(str.upper, columns))]
    table += [tuple(getattr(rule, key) for key in columns) for rule in loaded]
    width = max(len(row[0]) for row in table)
    for name, profile, confidence, kind in table:
        _say(f"{name:{width}}  {profile:7}  {confidence:10}  {kind}")


# TEXT often starts with a dash (a flag, a key block), and a usage error would repeat it.
@rules.command("test", context_settings={"ignore_unknown_options": True})
@click.argument("text", required=False)
@redactor_options
@click.option("--examples", is_flag=True, help="Run every rule's own examples instead.")
def try_rules(text: str | None, profile: str, rule_files: tuple[str, ...], examples: bool) -> None:
    """Show which rules fire on TEXT, or on standard input, and why.

    Exits with 1 if nothing is redacted or, with --examples, if an example fails.
    """
    if examples and text is not None:
        raise click.UsageError("Give TEXT or --examples, not both.")
    redactor = load_redactor(profile, rule_files)
    if examples:
        sys.exit(_run_examples(redactor))
    if text is None:
        try:
            text = Transcoder().decode(sys.stdin.buffer.read(), final=True)
        except ValueError as error:
            raise ScanCommandError(str(error)) from None
    redacted = redactor.redact(text)
    write(inert(redacted).removesuffix("\n") + "\n\n")
    for line in list(explain(redactor, text)) or ["No rule's anchor is in this text."]:
        _say(line)
    sys.exit(int(redacted == text))


def _run_examples(redactor: Redactor) -> int:
    loaded = redactor.rule_set.rules
    failures = [f"{it.name} {fault}" for it in loaded for fault in failed_examples(redactor, it)]
    for failure in failures:
        _say(failure)
    total = sum(len(rule.examples) + len(rule.counter_examples) for rule in loaded)
    _say(f"{total - len(failures)} of {total} examples pass.")
    return int(bool(failures))


@rules.command("import")
@click.argument("file")
@click.option("-o", "--output", type=Path, metavar="FILE", help="Write here, not to the terminal.")
def import_rules(file: str, output: Path | None) -> None:
    """Convert a gitleaks FILE to a rule file.

    Standard error gets each rule's outcome: live, strict-only or rejected, with the reason.
    """
    try:
        conversion = convert(read_toml(file))
    except RuleError as error:
        raise ScanCommandError(inert_line(f"{file}: {error}")) from None
    except ValueError as error:
        raise ScanCommandError(inert_line(str(error))) from None
    if output is None:
        write(conversion.toml())
    else:
        try:
            with output.open("x", encoding="utf-8") as target:
                target.write(conversion.toml())
        except OSError as error:
            raise ScanCommandError(f"{output}: {error.strerror}") from None
    counts = Counter(status for _, status, _ in conversion.outcomes)
    report = [
        f"{status:11}  {name}{reason and ': '}{reason}"
        for name, status, reason in conversion.outcomes
    ]
    summary = ", ".join(f"{counts[it]} {it}" for it in ("live", "strict-only", "rejected"))
    for line in (*report, *conversion.notes, summary):
        click.echo(inert_line(line), err=True)


@rules.command()
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@redactor_options
@click.option(
    "--chunk",
    type=click.IntRange(min=1),
    default=4,
    show_default=True,
    help="Characters fed at a time.",
)
@_json_option
def score(
    files: tuple[str, ...], profile: str, rule_files: tuple[str, ...], chunk: int, as_json: bool
) -> None:
    """Measure recall and false findings on JSON Lines files.

    Each row has `text`. A row with a `secret` counts towards recall, and may have a `rule` label
    and `major`. Every finding in a row without one is false.
    """
    redactor, totals = load_redactor(profile, rule_files), Score()
    try:
        for path in files:
            totals.add_file(redactor, path, chunk)
    except ValueError as error:
        raise ScanCommandError(inert_line(str(error))) from None
    if as_json:
        write(json.dumps(asdict(totals), indent=2) + "\n")
        return
    for miss in totals.misses:
        _say("missed  {file}:{line}  {rule}".format_map(miss) + "  (major)" * bool(miss["major"]))
    for finding in totals.false_findings:
        _say("false   {file}:{line}  {rule} at character {start}".format_map(finding))
    for label, hidden, count in (
        ("All secrets", totals.hidden, totals.secrets),
        ("Major", totals.major_hidden, totals.major),
    ):
        if count:
            _say(f"{label}: {hidden} of {count} hidden ({hidden / count:.1%})")
    if totals.clean_bytes:
        count, size = len(totals.false_findings), totals.clean_bytes / 1e6
        _say(f"False findings: {count} in {size:.2f} MB ({count / size:.2f} per MB)")
    elif not totals.secrets:
        raise ScanCommandError("there are no rows to score")
