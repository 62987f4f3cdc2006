"""A descriptor's commands, read as Anubis reads them: as words on a single node, else as a shell script."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from airflow_sm_torch.importers.anubis.data import SCRIPTS_FOLDER, TRIAL_SCRIPTS_FOLDER
from airflow_sm_torch.importers.anubis.schema import ServerEnvTable
from airflow_sm_torch.importers.anubis.translation_state import DescriptorState
from airflow_sm_torch.importers.reading import read_text
from airflow_sm_torch.job.conflicts import LONGEST_COMMAND_BYTES
from airflow_sm_torch.job.fields import LONGEST_TEXT_BYTES
from airflow_sm_torch.job.secrets import Secrets
from airflow_sm_torch.runtime.secrets.credential_names import names_credential

SCRIPTS_VARIABLE = "BAI_SCRIPTS_PATH"
# Kubernetes' own syntax, in which $$ is a dollar sign.
_REFERENCE = re.compile(r"\$\$|\$\((\w+)\)")
_SHELL_SYNTAX = re.compile(r"[\n$`|&;<>()*?\[{~#]|^\w+=|^(cd|source|exec|time|\.)\s")
_CALLS_MPI = re.compile(r"(?<![\w.-])(mpirun|mpiexec|horovodrun)(?![\w-])")
_SHELL_SCRIPT = re.compile(r"\.sh(?![\w.-])")
_IN_SCRIPTS = re.compile(SCRIPTS_VARIABLE + r"[)}]?/(\w[\w.-]*)")


def expanded(text: str, variables: Mapping[str, str]) -> str:
    return _REFERENCE.sub(lambda found: variables.get(found[1], found[0]) if found[1] else "$", text)


class _Expansion:
    """Each reference may multiply a text's size, so the size is worked out before the text is."""

    def __init__(self, state: DescriptorState, variables: Mapping[str, str]) -> None:
        self._state, self._variables = state, variables
        self._room = LONGEST_COMMAND_BYTES
        self._has_refused = False

    def of(self, key: str, text: str) -> str:
        """`text` with its references expanded. Once the limit has been reported, nothing is expanded."""
        if self._has_refused:
            return text
        found = (each for each in _REFERENCE.finditer(text) if each[1] in self._variables)
        size = len(text) + sum(len(self._variables[each[1]]) - len(each[0]) for each in found)
        if size <= min(self._room, LONGEST_TEXT_BYTES):
            self._room -= size
            return expanded(text, self._variables)
        self._has_refused = True
        fix = (
            f"With its $(NAME) references it passes the limit: {LONGEST_TEXT_BYTES:,} characters for one "
            f"value, and {LONGEST_COMMAND_BYTES:,} for all. Use fewer references."
        )
        self._state.refuse_key(key, fix)
        return text


def _expanded_words(
    state: DescriptorState, key: str, words: list[str], variables: Mapping[str, str]
) -> list[str]:
    expansion = _Expansion(state, variables)
    return [expansion.of(key, word) for word in words]


def environment_of(state: DescriptorState, table: str, variables: Mapping[str, str]) -> dict[str, str]:
    """A value may refer to the variables above it."""
    environment: dict[str, str] = {}
    expansion = _Expansion(state, environment)
    for name, value in variables.items():
        environment[name] = expansion.of(f"{table}.{name}", value)
        if state.descriptor.is_for_sagemaker and re.search(r"\$[{A-Za-z_]", environment[name]):
            state.warnings.append(
                f"{table}.{name} is not expanded by a shell. Export it in ml.benchmark_code."
            )
    return environment


def server_command(state: DescriptorState, env: ServerEnvTable, environment: Mapping[str, str]) -> list[str]:
    words = _words(state, "server.env.start_command", env.start_command)
    words += _words(state, "server.env.start_command_args", env.start_command_args)
    if not (env.start_command + env.start_command_args).strip():
        fix = "A server cannot start by its image's own entry point. Name that program."
        state.refuse("server.env.start_command", env.start_command, fix)
    return _expanded_words(state, "server.env.start_command", words, environment)


def program_of(state: DescriptorState, environment: Mapping[str, str]) -> dict[str, Any]:
    """The launcher, the command, and the code that must travel for it."""
    descriptor, ml = state.descriptor, state.descriptor.ml
    is_mpi = descriptor.hardware.strategy == "horovod"
    code = "\n".join(line.strip() for line in ml.benchmark_code.strip().split("\n"))
    args = "" if state.gives("arguments") else ml.args.strip()
    launcher = _mpi_launcher(state, code) if is_mpi else "plain"
    if not code or state.gives("entry_point"):
        words = _expanded_words(state, "ml.args", _words(state, "ml.args", args), environment)
        if state.gives("entry_point"):
            return {"launcher": launcher, "arguments": words}
        if is_mpi and (entry := _entry_point_in_dockerfile(state)):
            return {"launcher": launcher, "entry_point": entry[0], "arguments": [*entry[1:], *words]}
        return {"launcher": _by_the_image(state, is_mpi), "arguments": words}

    files, prelude = _scripts(state, f"{code} {args}")
    if state.backend == "local" and not (
        prelude or state.gives("source_dir", "git_config", "container_engine")
    ):
        files = _for_a_trial(state.folder, code)
    known = _variables(state, environment, has_scripts=bool(prelude))
    if (is_mpi or descriptor.is_for_sagemaker) and _SHELL_SYNTAX.search(script := f"{code} {args}".strip()):
        script = _REFERENCE.sub(lambda found: f"${{{found[1]}}}" if found[1] in known else found[0], script)
        rest = (
            ' "$@"'
            if descriptor.custom_params.hyper_params or state.gives("arguments", "hyperparameters")
            else ""
        )
        words = ["bash", "-c", f"{prelude}{script}{rest}", "benchmark"]
    else:
        words = _words(state, "ml.benchmark_code", ml.benchmark_code) + _words(state, "ml.args", args)
        words = _with_references(state, words, known, prelude)
    return {"launcher": launcher, "entry_point": words[0] if words else None, "arguments": words[1:], **files}


def _words(state: DescriptorState, key: str, command: str) -> list[str]:
    try:
        return shlex.split(command)
    except ValueError as error:
        shown = Secrets.among({"arguments": command}, names_credential).without_values(command)
        state.refuse(key, shown, f"It cannot be split into words: {error}. Correct its quoting.")
        return []


def _mpi_launcher(state: DescriptorState, code: str) -> str:
    # Anubis starts no mpirun on Kubernetes, so a script that was written for it there has its own.
    has_its_own = not state.descriptor.is_for_sagemaker and (not code or _SHELL_SCRIPT.search(code))
    return "mpi_script" if has_its_own or _CALLS_MPI.search(code) else "mpirun"


def _entry_point_in_dockerfile(state: DescriptorState) -> list[str]:
    """Only the runtime can give mpirun its hosts, and it cannot see the entry point that it has replaced."""
    with suppress(ValueError, IndexError):
        line = re.findall(r"(?im)^ENTRYPOINT +(.*)", read_text(state.folder / "Dockerfile"))[-1]
        words = TypeAdapter(list[str]).validate_json(line)
        state.warnings.append(f"ml.benchmark_code is missing. The Dockerfile's ENTRYPOINT is run: {words[0]}")
        return words
    return []


def _by_the_image(state: DescriptorState, is_mpi: bool) -> str:
    if state.backend == "local":
        fix = "A local trial cannot start the image's own entry point. Add it, or give entry_point."
        state.refuse_key("ml.benchmark_code", f"{fix} The back ends kubernetes and sagemaker can.")
    elif state.descriptor.ml.script:
        state.refuse_key("ml.benchmark_code", "ml.script needs it. Name the script to run.")
    elif is_mpi:
        state.warnings.append(
            "ml.benchmark_code is missing, so each instance starts the image's entry point, and an mpirun in "
            "it is told of no other host. Name that program in ml.benchmark_code, or as entry_point."
        )
    return "image"


def _scripts(state: DescriptorState, command: str) -> tuple[dict[str, Any], str]:
    """The arguments that ship the user's scripts, and the shell's words that say where they are."""
    files: dict[str, Any] = {}
    if state.descriptor.ml.script and not state.gives("source_dir", "git_config"):
        place = f'"$PWD"/{TRIAL_SCRIPTS_FOLDER}' if state.backend == "local" else SCRIPTS_FOLDER
    elif state.descriptor.ml.script or SCRIPTS_VARIABLE in command:
        place = '"$SM_MODULE_DIR"'
        if not state.gives("source_dir", "git_config", "dependencies"):
            files = _beside_the_file(state, command)
    else:
        return {}, ""
    # On SageMaker, Anubis starts the command among the scripts.
    enter = f'cd "${SCRIPTS_VARIABLE}" || exit; ' if state.descriptor.is_for_sagemaker else ""
    return files, f"export {SCRIPTS_VARIABLE}={place}; {enter}"


def _beside_the_file(state: DescriptorState, command: str) -> dict[str, Any]:
    """Replaces the --script option of Anubis's client, which is in no descriptor."""
    named = [state.folder / name for name in dict.fromkeys(_IN_SCRIPTS.findall(command))]
    # Path.exists raises for a word that is too long to be a name.
    found = [str(path) for path in named if os.access(path, os.F_OK)]
    if not found or len(found) < len(named):
        state.warnings.append(
            f"ml.benchmark_code uses {SCRIPTS_VARIABLE}, but its scripts are not beside the file. "
            "Put them there, add [ml.script], or give source_dir."
        )
    return {"dependencies": found, "requirements": []} if found else {}


def _for_a_trial(folder: Path, code: str) -> dict[str, Any]:
    """With no image, the code comes from here. A folder travels only if the command names a file in it."""
    names = re.findall(r"(?<![\w./-])(?:\./)?(\w[\w./-]{0,200})", code)
    names += [f"{module.replace('.', '/')}.py" for module in re.findall(r"-m ([\w.]{1,200})", code)]
    for place in folder, folder / "src":
        if any(os.path.isfile(place / name) for name in names):  # noqa: PTH113
            return {"source_dir": str(place), "requirements": []}
    return {}


def _variables(state: DescriptorState, environment: Mapping[str, str], *, has_scripts: bool) -> set[str]:
    """Those that a command may refer to."""
    names = {*environment, *([SCRIPTS_VARIABLE] if has_scripts else [])}
    for given in state.given.get("environment"), state.given.get("secrets"):
        names.update(given if isinstance(given, Mapping) else ())
    if (server := state.descriptor.server) and state.descriptor.hardware.strategy == "inference":
        names |= {"INFERENCE_SERVER_HOST", "INFERENCE_SERVER_PORT"}
        names |= {f"INFERENCE_SERVER_PORT_{number}" for number in range(1, len(server.env.ports))}
    return names


def _with_references(
    state: DescriptorState, words: list[str], known: Collection[str], prelude: str
) -> list[str]:
    """Only a node knows some values, so sh fills them in. To it, the words themselves stay quoted text."""
    text = " ".join(words)
    if words and Path(words[0]).name not in ("sh", "bash"):
        for name in dict.fromkeys(name for name in re.findall(r"\$\{?(\w+)", text) if name in known):
            state.warnings.append(f"No shell reads the command, so ${name} stays as it is. Write $({name}).")
    if not prelude and not any(name in known for name in _REFERENCE.findall(text)):
        return [expanded(word, {}) for word in words]
    marks = {name: f"\0{name}\0" for name in known}
    pieces = (expanded(word, marks).split("\0") for word in words)
    quoted = (
        "".join(f'"${part}"' if odd % 2 else part and shlex.quote(part) for odd, part in enumerate(parts))
        or "''"
        for parts in pieces
    )
    return ["sh", "-c", f'{prelude}exec {" ".join(quoted)} "$@"', "benchmark"]
