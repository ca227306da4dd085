"""The files that a command was asked to write. All are checked before the work, and written after it."""

import itertools
import os
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from neurofault.cli import flags
from neurofault.core import Data, Model
from neurofault.core.errors import InputError
from neurofault.core.files import is_stream, staged, starting, writable_through, write_through
from neurofault.core.options import flag
from neurofault.core.paths import inode
from neurofault.io.data.export import earlier_files, require_exportable
from neurofault.io.fitting.scale import kind_of
from neurofault.io.fitting.several import wanted
from neurofault.io.models import trained_on
from neurofault.io.models.load import check_destination, save_model
from neurofault.report import junit, markdown
from neurofault.report.runs import folder
from neurofault.report.runs.inputs import guarded
from neurofault.tasks.choice import task_for

# By flag: what makes the text, and how to tell one that we made earlier.
SUMMARIES = {
    "junit": (junit.render, starting(rb'<\?xml[^>]*>\s*<testsuites[^>]*>\s*<testsuite [^>]*name="neurofault ')),
    "markdown": (markdown.render, starting(rb"### neurofault \w+: ")),
}


@dataclass(frozen=True)
class Outputs:
    paths: dict[str, Path]  # by flag
    saves_model: bool  # --out names a model, and no run folder
    force: bool
    inputs: Collection[Path]

    @classmethod
    def taken(cls, command: str, options: dict[str, Any], inputs: Collection[Path]) -> "Outputs":
        """Leaves in the options only what the command writes itself: the run folder."""
        given = flags.taken(options, (*SUMMARIES, "export", "out"))
        saves_model = command == "repair"
        force = options.pop("force", False)
        if "out" in given and not saves_model:
            options |= {"out": given["out"], "force": force}
        return cls({name: Path(path) for name, path in given.items()}, saves_model, force, inputs)

    def check(self, model: Model, data: Data | None) -> None:
        self._check_apart()
        for name, path in self.paths.items():
            if name in SUMMARIES:
                writable_through(path, self.force, self.inputs, SUMMARIES[name][1])
            elif name == "export" and data is not None:
                self._check_export(model, data, path)
            elif self.saves_model:
                self._check_model(model, path)
            else:
                folder.replaceable(path, True, self.inputs)  # whether it needs --force is the command's to say

    def _check_apart(self) -> None:
        named = [(name, path) for name, path in self.paths.items() if not is_stream(path)]
        if "out" in self.paths and not self.saves_model:
            named += [("out", self.paths["out"] / name) for name in folder.RESERVED]
        for (name, path), (other_name, other) in itertools.permutations(named, 2):
            one = Path(os.path.realpath(path))
            two = Path(os.path.realpath(other))
            # A run folder may hold the other outputs, and an export the summaries.
            may_hold = path == self.paths.get("out") or (name == "export" and other_name in SUMMARIES)
            same = one == two or (inode(one) is not None and inode(one) == inode(two))
            if name != other_name and (same or (one in two.parents and not may_hold)):
                raise InputError(
                    f"{flag(name)} and {flag(other_name)} would both write to {path}. Give each a name of its own."
                )

    def _check_export(self, model: Model, data: Data, path: Path) -> None:
        if model.tokenizer:
            kind = "text"
        elif model.transformer:
            kind = "table"
        else:
            kind = kind_of(data)
        earlier_files(path, kind, self.force, self.inputs)
        several = not task_for(model, data).confuses_classes or len(wanted(model)[0]) > 1
        require_exportable(kind, data.x.dtype, several)

    def _check_model(self, model: Model, path: Path) -> None:
        check_destination(guarded(model, self.inputs), path, self.force)
        # Some formats write several files, and only writing them tells which. That matters where a name is near.
        near = [one for one in path.parent.glob("*") if one.name.startswith(path.name.partition(".")[0])]
        if any(one != path or not one.is_file() for one in near):
            with staged(path, force=self.force, protected=self.inputs, trial=True) as scratch:
                save_model(replace(model, trained_on=frozenset()), scratch, False)

    def write(self, result: Any) -> list[str]:
        """Returns lines that say what was written."""
        out = self.paths.get("out")
        export = self.paths.get("export")
        lines = [f"Report: {out / folder.REPORT}"] if out and not self.saves_model else []
        if self.saves_model and result.improved:
            lines = [f"Repaired model: {out}" if out else "No model was written: --out FILE saves it."]
            if out:
                save_model(guarded(result.model, self.inputs), out, self.force)
                lines.append(
                    f"Keep {trained_on.path_for(out)} with it. It lists the rows that the repair trained on, so that "
                    "later commands leave them out."
                )
        if export:
            suite = getattr(result, "generate", result)
            suite.export(export, force=self.force)
            lines.append(f"Failures as files: {export}" if suite.failures else "No failure to export.")
        for name, (render, ours) in SUMMARIES.items():
            if name in self.paths:
                path = writable_through(self.paths[name], self.force, self.inputs, ours)
                write_through(path, render(result.to_dict()))
        return lines
