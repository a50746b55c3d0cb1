"""Shell scripts in place of the schedulers' commands, and the replies that those are known for."""

import os
import re
import shlex

import yaml
from helpers import ROOT

COMMANDS = ("qsub", "qstat", "qdel", "bsub", "bjobs", "bkill")
COMMANDS += ("sbatch", "squeue", "sacct", "sacctmgr", "scancel", "scontrol", "sinfo", "sshare")


def say(text, code=0):
    """A script that prints the text, as an error if `code` isn't 0."""
    return f"printf '%s\\n' {shlex.quote(text)} >&{2 if code else 1}; exit {code}"


class MockCluster:
    """By default it covers every command, so that no test can reach a real scheduler."""

    def __init__(self, folder, monkeypatch, covering=COMMANDS):
        self.folder = folder
        folder.mkdir()
        self.set(**dict.fromkeys(covering, "exit 127"))
        monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")

    def set(self, **scripts):
        """A script finds in $n how often it has been called, this time included."""
        for name, body in scripts.items():
            file = self.folder / name
            note = 'n=$(flock "$0" sh -c \'echo "$1" >>"$0"; wc -l <"$0"\' "$0.calls" "$*")'
            file.write_text(f"#!/bin/sh\n{note}\n{body}\n")
            file.chmod(0o755)

    def calls(self, name):
        file = self.folder / f"{name}.calls"
        return file.read_text().splitlines() if file.exists() else []


def generic_profile(scheduler):
    """profiles/generic, as a user of that scheduler leaves it."""
    text = (ROOT / "profiles/generic/config.yaml").read_text()
    pair = re.search(rf"(?is)\n# {scheduler}\b[^\n]*\n(.*?)\n\n", text)[1]
    return yaml.safe_load(text) | yaml.safe_load(re.sub(r"(?m)^# ", "", pair))


def findings(report):
    """From what `snrbench doctor` prints: {(backend, has a GPU): {check: "verdict text"}}."""
    jobs = re.findall(r"A job for (\w+) that asks for (a|no) GPU\n((?:  .*\n)+)", report + "\n")
    return {
        (backend, asks == "a"): {
            check: f"{verdict} {text}"
            for check, verdict, text in re.findall(r"(?m)^  (\w+) +(\w+) +(.*)", rows)
        }
        for backend, asks, rows in jobs
    }
