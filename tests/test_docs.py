"""The documented commands run, and every option is documented."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT

from restore_cli.cli.main import cli

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def extract_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if extract_code_blocks(page, "sh")], ids=lambda page: page.name
)
def test_documented_commands_run(page, tmp_path):
    (tmp_path / "sample_images").symlink_to(ROOT / "sample_images")
    for makefile in extract_code_blocks(page, "make"):
        (tmp_path / "methods.mk").write_text(makefile)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    interpreters = {"sh": ["bash", "-e", "-o", "pipefail", "-c"], "python": [sys.executable, "-c"]}
    for language, interpreter in interpreters.items():
        for block in extract_code_blocks(page, language):
            result = subprocess.run(
                [*interpreter, block],
                cwd=tmp_path,
                env=os.environ | {"PATH": path},
                capture_output=True,
                text=True,
            )
            assert result.returncode == 0, f"{block}\n{result.stderr}"
    if extract_code_blocks(page, "make"):
        assert json.loads((tmp_path / "hierarchical.json").read_text())["isnr"] > 1


@pytest.mark.parametrize("name", cli.commands)
def test_every_command_and_option_is_documented(name):
    manual = (ROOT / "docs/commands.md").read_text()
    assert f"\n## {name}\n" in manual
    for option in cli.commands[name].params:
        for flag in (*option.opts, *option.secondary_opts):
            assert not flag.startswith("-") or re.search(rf"`{flag}[` ]", manual), flag


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_targets_exist(page):
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists(), target


def test_shell_completion():
    completion_environment = {
        "_RESTORE_CLI_COMPLETE": "bash_complete",
        "COMP_WORDS": "restore-cli restore --prior he",
        "COMP_CWORD": "3",
    }
    result = subprocess.run(
        [sys.executable, "-m", "restore_cli"],
        env=os.environ | completion_environment,
        capture_output=True,
        text=True,
    )
    assert result.stdout == "plain,hessian\n"
