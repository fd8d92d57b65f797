"""`onnxforge test`."""

import os
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from onnxforge.cli import console, options, runtime_options
from onnxforge.cli.repeat_command import RepeatCommand
from onnxforge.errors import ForgeError
from onnxforge.system.streams import stdout_to_stderr

if TYPE_CHECKING:
    from onnxforge.suite.results import SuiteResult

_MOST_PROBLEMS_NAMED = 10


class ScoreFormat(StrEnum):
    """The formats of the report."""

    TEXT = "text"
    JSON = "json"
    JUNIT = "junit"
    GITHUB = "github"
    MARKDOWN = "markdown"
    HTML = "html"


_FORMAT_OF_SUFFIX = {
    ".json": ScoreFormat.JSON,
    ".xml": ScoreFormat.JUNIT,
    ".md": ScoreFormat.MARKDOWN,
    ".html": ScoreFormat.HTML,
}


def test(
    targets: Annotated[
        list[str],
        typer.Argument(metavar="TARGET", help="A folder of cases, or anything that build takes."),
    ],
    runtimes: runtime_options.RuntimeNames = None,
    commands: runtime_options.ExecCommands = None,
    runtime_settings: runtime_options.RuntimeOptions = None,
    cases: Annotated[
        list[str] | None,
        typer.Option("--case", metavar="GLOB", help="Only the cases of this name. Repeatable."),
    ] = None,
    operators: options.OperatorGlobs = None,
    exclude: options.ExcludedNames = None,
    baseline: Annotated[
        Path | None,
        typer.Option("--baseline", metavar="FILE", help="Fail only on what is worse than this."),
    ] = None,
    update_baseline: Annotated[
        bool, typer.Option("--update-baseline", help="Write these results to the baseline.")
    ] = False,
    strict: Annotated[
        bool, typer.Option("--strict", help="Fail on unsupported and accepted too.")
    ] = False,
    form: Annotated[
        ScoreFormat | None,
        typer.Option(
            "--format",
            metavar="FORMAT",
            help="text, json, junit, github, markdown or html. Default: as -o ends, or text.",
        ),
    ] = None,
    output: options.ReportFile = None,
    verbose: Annotated[
        bool, typer.Option("--verbose", "-v", help="List every case that does not pass.")
    ] = False,
    rtol: runtime_options.Rtol = None,
    atol: runtime_options.Atol = None,
    time_limit: runtime_options.CaseTimeLimit = runtime_options.DEFAULT_TIME_LIMIT,
    memory_limit: runtime_options.MemoryLimit = None,
    jobs: runtime_options.Jobs = 1,
    assignments: options.Assignments = None,
    opset: options.Opset = None,
    seed: options.Seed = 42,
    quiet: options.Quiet = False,
    as_json: options.Json = False,
) -> None:
    """Score runtimes on test cases. A crash or a hang costs one case.

    Example: onnxforge test ops --runtime tract

    Example: onnxforge test models --runtime mine.py::load --baseline baseline.txt

    Example: onnxforge test ops --runtime onnxruntime --runtime opencv -o scoreboard.html
    """
    from onnxforge.backends.choice import choose_runtimes
    from onnxforge.backends.command import split_command
    from onnxforge.suite.gathering import CaseChoice
    from onnxforge.suite.running import run_suite
    from onnxforge.suite.scoring import PassCriteria
    from onnxforge.system.globs import Globs
    from onnxforge.targets import RecipeFilter

    form = _choose_format(form, as_json, output)
    chosen = choose_runtimes(runtimes, commands, runtime_settings, time_limit, memory_limit)
    if output is not None:
        words = [word for command in commands or () for word in split_command(command, "--exec")]
        programs = [word for word in words if os.path.isfile(word)]
        _check_report_file(output, [*targets, *(runtimes or ()), *programs], baseline)
        output = output.absolute()  # A recipe may change the working folder.
    only = RecipeFilter(operators or (), exclude or ())
    parameters = options.parse_assignments(assignments or [])
    choice = CaseChoice(targets, Globs(cases or ()), only, parameters, seed, opset)
    criteria = PassCriteria(rtol, atol, strict)
    with stdout_to_stderr():
        result = run_suite(choice, chosen, criteria, baseline, update=update_baseline, jobs=jobs)
    tolerances = {"--rtol": rtol, "--atol": atol}
    shared = [w for flag, x in tolerances.items() if x is not None for w in (flag, str(x))]
    shared += ["--strict"] if strict else []
    repeat = RepeatCommand({item.name: item.arguments for item in chosen}, shared)
    is_recorded = update_baseline and result.passed
    _deliver(result, repeat, form, output, verbose=verbose, is_recorded=is_recorded)
    if is_recorded:
        console.info(f"the baseline {baseline} is up to date")
    if result.interrupted:
        raise typer.Exit(console.INTERRUPTED_STATUS)
    if not result.passed:
        raise typer.Exit(2 if result.problems else 1)


def _choose_format(form: ScoreFormat | None, as_json: bool, output: Path | None) -> ScoreFormat:
    options.refuse_json_with_format(form, as_json)
    by_suffix = _FORMAT_OF_SUFFIX.get(output.suffix.lower()) if output else None
    return ScoreFormat.JSON if as_json else form or by_suffix or ScoreFormat.TEXT


def _check_report_file(output: Path, sources: list[str], baseline: Path | None) -> None:
    """Refuse, before the long run, a report that would replace something that the run reads."""
    from onnxforge.model.data_users import users_of
    from onnxforge.model.index import INDEX_NAME
    from onnxforge.testdata.case_folders import TOLERANCES_FILE

    if output.is_dir():
        raise ForgeError(f"{output}: it is a folder, but -o must name the file to write")
    real = Path(os.path.realpath(output))
    files = [source.partition("::")[0] for source in sources]
    files += [] if baseline is None else [str(baseline)]
    is_of_a_case = real.suffix in (".onnx", ".pb", ".data") or real.name in (
        INDEX_NAME,
        TOLERANCES_FILE,
    )
    for source in (Path(os.path.realpath(file)) for file in files):
        is_named = real == source and (real.exists() or baseline is not None)
        if is_named or (is_of_a_case and real.is_relative_to(source)):
            raise ForgeError(f"{output}: the report would replace a file that this run reads")
    if real.is_file() and (users := users_of(real, real.parent)):
        raise ForgeError(f"{output}: the report would replace the weights of {users[0].name}")


def _deliver(
    result: "SuiteResult",
    repeat: RepeatCommand,
    form: ScoreFormat,
    output: Path | None,
    *,
    verbose: bool,
    is_recorded: bool,
) -> None:
    from onnxforge.cli import score_reports, score_text, scoreboard

    def text(only_failures: bool) -> str:
        if is_recorded:
            return "" if only_failures else score_text.as_changes(result)
        return score_text.as_text(result, repeat, verbose=verbose, only_failures=only_failures)

    renderers: dict[ScoreFormat, Callable[[], str]] = {
        ScoreFormat.TEXT: lambda: console.unstyled(text(only_failures=False)),
        ScoreFormat.JSON: lambda: console.json_text(result.to_json()),
        ScoreFormat.JUNIT: lambda: score_reports.as_junit(result, repeat),
        ScoreFormat.GITHUB: lambda: score_reports.as_github(result, repeat),
        ScoreFormat.MARKDOWN: lambda: score_reports.as_markdown(result, repeat),
        ScoreFormat.HTML: lambda: scoreboard.as_html(result, repeat),
    }
    render = renderers[form]
    for warning in result.warnings:
        console.warn(warning)
    if output is not None and output not in options.STANDARD_OUTPUT:
        console.info(text(only_failures=False))  # First, in case the file cannot be written.
        console.save_document(render(), output)
        console.info(f"the report is in {output}")
    elif form != ScoreFormat.TEXT:
        console.document(render())
    elif shown := text(only_failures=console.is_quiet()):
        console.result(shown, always=True)
    gaps = score_reports.gaps_in(result)
    for gap in gaps[:_MOST_PROBLEMS_NAMED]:
        console.error(gap)
    if len(gaps) > _MOST_PROBLEMS_NAMED:
        console.error(f"and {len(gaps) - _MOST_PROBLEMS_NAMED:,} more; --json names them")
