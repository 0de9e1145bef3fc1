"""Run the examples in the README and docs/.

A page's sh and python blocks run in order in one empty folder. A block after `<!-- not run -->` is skipped. Each line
of a text block after `<!-- output -->` must appear in what the block before it printed.
"""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(?:<!-- ([a-z ]+) -->\s*)?^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def squeezed(text):
    return " ".join(text.split())


def run_shell(code, cli):
    """Plain calls of offbandit run in this process, which saves starting Python for each."""
    lines = [line for line in code.replace("\\\n", " ").splitlines() if line.strip()]
    words = [shlex.split(line, comments=True) for line in lines] if "<<" not in code else [[]]
    if all(call[:1] == ["offbandit"] and not {"|", ">", "||", "&&", "<"} & set(call) for call in words):
        calls = [cli(*call[1:]) for call in words]
    else:
        script = f'offbandit() {{ {shlex.quote(sys.executable)} -m offbandit "$@"; }}\n{code}'
        done = subprocess.run(["bash", "-e", "-o", "pipefail", "-c", script], capture_output=True, text=True)
        calls = [(done.returncode, done.stdout, done.stderr)]
    assert all(exit_code == 0 for exit_code, _, _ in calls), (code, calls)
    return "".join(out + err for _, out, err in calls)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_and_links(page, cli, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    text, names, printed = page.read_text(encoding="utf-8"), {"__name__": "example"}, ""
    for note, language, code in BLOCK.findall(text):
        if note == "output":
            for line in code.splitlines():
                assert squeezed(line) in squeezed(printed)
        elif note != "not run" and language == "sh":
            printed = run_shell(code, cli)
        elif note != "not run" and language == "python":
            exec(compile(code, str(page), "exec"), names)
            printed = capsys.readouterr().out
    for target in re.findall(r"\]\((?!https?:)([^)#]+)[^)]*\)", BLOCK.sub("", text)):
        assert (page.parent / target).exists(), target
