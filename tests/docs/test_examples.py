"""Runs the examples of the manual, the examples folder and the pre-commit hooks.

A page's fenced blocks run in order in one empty folder. One with a title is saved under that name,
`python` and `sh` blocks are run, and a `console` block's commands must print what it shows, where a
line of "..." stands for any lines.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
FENCE = re.compile(r'^(`{3,})(\w*)(?: title="([^"]+)")?\n(.*?)^\1$', re.MULTILINE | re.DOTALL)


def run(command, folder, check=True, **variables):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        command,
        cwd=folder,
        env={**os.environ, "PATH": path, "NO_COLOR": "1", **variables},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert not check or done.returncode == 0, f"{command[-1]}\n{done.stdout}"
    assert "Traceback" not in done.stdout, done.stdout
    return done


def check_transcript(transcript, folder):
    for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", transcript, re.MULTILINE):
        printed = run(["bash", "-c", command], folder, check=False).stdout
        pattern = re.escape(shown).replace(re.escape("...\n"), "(?:.*\n)*")
        assert re.fullmatch(pattern, printed), f"$ {command}\n{printed}"


def runnable_blocks(page):
    blocks = [match.groups()[1:] for match in FENCE.finditer(page.read_text("utf-8"))]
    return [block for block in blocks if block[1] or block[0] in ("python", "sh", "console")]


@pytest.mark.parametrize("page", list(filter(runnable_blocks, PAGES)), ids=lambda page: page.name)
def test_the_examples_of_a_page_run(page, tmp_path):
    for language, title, code in runnable_blocks(page):
        if title:
            (tmp_path / title).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / title).write_text(code, "utf-8")
        elif language == "console":
            check_transcript(code, tmp_path)
        elif language == "python":
            run([sys.executable, "-c", code], tmp_path)
        else:
            run(["bash", "-ec", code], tmp_path)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", page.read_text("utf-8")), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"`[^`\n]*`", "", FENCE.sub("", page.read_text("utf-8")))
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text("utf-8")
    paths = [page.relative_to(ROOT).as_posix() for page in PAGES[1:]]
    assert [path for path in paths if f"({path})" not in readme] == []


@pytest.fixture
def project(tmp_path):
    """A user's repository, with the example's models committed."""
    shutil.copy(ROOT / "examples/models.py", tmp_path)
    run(["onnxforge", "build", "models.py", "-o", "models", "--test-data"], tmp_path)
    return tmp_path


def test_the_workflow_passes_until_a_recipe_changes(project):
    steps = yaml.safe_load((ROOT / "examples/workflow.yml").read_text())["jobs"]["models"]["steps"]
    scripts = [step["run"] for step in steps if "onnxforge " in step.get("run", "")]
    assert len(scripts) == 3
    for script in scripts:
        run(["bash", "-ec", script], project, GITHUB_STEP_SUMMARY="summary.md")
    assert ":::fault" in (project / "summary.md").read_text()
    recipes = project / "models.py"
    recipes.write_text(recipes.read_text().replace("Mul(x, 2)", "Mul(x, 30)"))
    assert run(["bash", "-ec", scripts[0]], project, check=False).returncode == 1


def test_the_workflow_passes_until_a_case_gets_worse(project):
    jobs = yaml.safe_load((ROOT / "examples/workflow.yml").read_text())["jobs"]
    script = ["bash", "-ec", jobs["runtime"]["steps"][-1]["run"]]
    run([*script[:2], f"{script[2].strip()} --update-baseline"], project, GITHUB_STEP_SUMMARY="s")
    run(script, project, GITHUB_STEP_SUMMARY="summary.md")
    data = project / "models/classifier/test_data_set_0"
    shutil.copy(data / "input_0.pb", data / "output_0.pb")
    assert run(script, project, check=False, GITHUB_STEP_SUMMARY="summary.md").returncode == 1
    assert "| wrong | 1 |" in (project / "summary.md").read_text()


def test_the_hooks_tell_good_from_bad(project):
    hooks = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    entries = {hook["id"]: shlex.split(hook["entry"]) for hook in hooks}

    def status(hook, *arguments):
        return run([*entries[hook], *arguments], project, check=False).returncode

    assert status("onnxforge-build-check", "models.py", "-o", "models", "--test-data") == 0
    assert status("onnxforge-build-check", "models.py", "-o", "elsewhere") == 1
    assert status("onnxforge-validate", "models/classifier/model.onnx") == 0
    assert status("onnxforge-validate", "models/wrong_inner_size/model.onnx") == 1
    assert status("onnxforge-validate-folder", "models") == 0
