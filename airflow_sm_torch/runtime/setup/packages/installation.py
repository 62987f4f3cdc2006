"""One node's install, by uv where it can be had and by pip where not."""

from __future__ import annotations

import re
import shutil
import time
from pathlib import Path
from typing import Mapping, Sequence

from ...data.aws_cli import AwsCli
from ...errors import SetupError
from ...job import CODEARTIFACT_VARIABLE, NodeJob, Requirements
from ...layout import Layout
from ...process.children import Children
from ...process.console import Console
from ...process.output import Output
from ...secrets.credentials import secret_values
from ...secrets.masking import Masker
from ..requirement_files import instructions_of, main_file
from . import indexes, pip_settings, torch_family
from .bytecode import BytecodeCache
from .cache import lasting_cache
from .distributions import versions
from .installers import InstallError, Pip, Ran, Uv, fetch_uv, find_uv
from .overlay import Overlay

INSTALLER_VARIABLE = "SM_TORCH_INSTALLER"
_DESTINATION_SETTINGS = ("PIP_TARGET", "PIP_PREFIX", "PIP_ROOT", "PIP_PYTHON")
_PACKAGE_FILE = re.compile(r"([A-Za-z0-9](?:[\w.-]*?[A-Za-z0-9])?)-\d.*\.(?:whl|tar\.gz|zip)")
# In the pyproject.toml that the worker has written.
_UV_DEFAULT = re.compile(r'(?m)^index-url = |^index = .*"default" = true')
_UV_INDEX_VARIABLES = ("UV_INDEX", "UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL")


class Installation:
    def __init__(
        self,
        job: NodeJob,
        wanted: Requirements,
        layout: Layout,
        environment: Mapping[str, str],
        children: Children,
        console: Console,
    ) -> None:
        self._job, self._wanted, self._layout = job, wanted, layout
        self._children, self._console = children, console
        # The image's settings for uv are left out: pip would not follow them.
        self._environment = {
            name: value
            for name, value in environment.items()
            if name not in _DESTINATION_SETTINGS and (not name.startswith("UV_") or job.has_variable(name))
        }
        self._cache = lasting_cache(wanted.cache_dir, environment, console)
        self._scratch = layout.own / "install"
        self._overlay = Overlay(layout.virtual_environment)
        self._image = versions(self._overlay.image)
        # By torch, because what was compiled for one build of it does not run with another.
        self._downloads = self._cache and self._cache / f"for-torch-{self._image.get('torch')}"
        self._text = "\n".join([" ".join(wanted.packages), *instructions_of(job, layout.code)])
        self._pip_settings = pip_settings.read(self._environment)
        # What only uv can follow, if anything.
        self._needs_uv = (
            "the settings in [tool.uv]"
            if wanted.uv_project
            else next(filter(self._environment.get, _UV_INDEX_VARIABLES), None)
        )
        self._bytecode: BytecodeCache | None = None

    def run(self, aws: AwsCli) -> str:
        """Install, and return the path of the Python that sees the result."""
        console, overlay, started = self._console, self._overlay, time.monotonic()
        console.info("Installing requirements.")
        self._scratch.mkdir(exist_ok=True)
        self._log_in(aws)
        self._check_extra_indexes()
        installer = self._install()
        overlay.adopt_commands(self._environment["PATH"])
        if self._cache:
            self._bytecode = BytecodeCache(self._cache / "bytecode", overlay.site_packages)
            self._bytecode.restore()
        installed = versions(overlay.installed())
        count = f"{len(installed)} package{'' if len(installed) == 1 else 's'}"
        cache = f"The cache is {self._cache}." if self._cache else "No cache outlives this job."
        console.info(f"Installed {count} with {installer} in {time.monotonic() - started:.1f} s. {cache}")
        console.info(torch_family.in_use(self._image, installed))
        return overlay.python

    def finish(self) -> None:
        """For the job's end, when no rank waits for it."""
        if self._bytecode:
            self._bytecode.save()
        shutil.rmtree(self._scratch, ignore_errors=True)

    def _log_in(self, aws: AwsCli) -> None:
        variables, wanted, settings = self._environment, self._wanted, self._pip_settings
        if variables.get(CODEARTIFACT_VARIABLE) and not wanted.offline:
            url = indexes.codeartifact_index(variables[CODEARTIFACT_VARIABLE], aws)
            self._set_for_pip({"PIP_INDEX_URL": url})
        if wanted.lock:
            self._set_for_pip(indexes.of_lock(wanted.lock["indexes"], settings, variables))
        urls = f"{settings.get('index-url', '')} {settings.get('extra-index-url', '')}".split()
        self._console.masker = self._console.masker.joined(Masker(secret_values(urls)))

    def _set_for_pip(self, variables: dict[str, str]) -> None:
        self._environment.update(variables)
        self._pip_settings.update(pip_settings.in_variables(variables))

    def _check_extra_indexes(self) -> None:
        settings = self._without_overruled()
        extra = [
            *settings.get("extra-index-url", "").split(),
            *indexes.named_in(self._text, "--extra-index-url"),
        ]
        if not (self._wanted.offline or pip_settings.is_on(settings, "no-index")):
            variables = {**self._environment, **pip_settings.for_uv(settings).variables}
            for url in dict.fromkeys(extra):
                indexes.check_answers(url, variables, self._console)

    def _install(self) -> str:
        """Return the name of the installer that did it."""
        pip = Pip(self._overlay, self._run, None if "PIP_CACHE_DIR" in self._environment else self._downloads)
        uv, needs_uv = self._uv(pip), self._needs_uv
        if uv is None and needs_uv:
            raise SetupError(
                f"Only uv follows {needs_uv}, and the node neither has uv nor can fetch it. Add uv to the "
                "image or to the index, or give the index as PIP_INDEX_URL."
            )
        if uv:
            try:
                self._install_with(uv)
                return uv.name
            except InstallError:
                if needs_uv:
                    raise
                self._console.warning("uv has failed. Trying pip, which takes some things that uv does not.")
                self._overlay.reset()
        self._install_with(pip)
        return pip.name

    def _uv(self, pip: Pip) -> Uv | None:
        variables, project = self._environment, self._wanted.uv_project
        settings = pip_settings.for_uv(self._without_overruled())
        if not self._needs_uv and variables.get(INSTALLER_VARIABLE, "").lower() == "pip":
            return None
        if not self._needs_uv and settings.unknown:
            self._console.info(
                f"Using pip, since uv would not follow its settings: {', '.join(settings.unknown)}."
            )
            return None
        named = [
            *indexes.named_in(self._text, "-i|--index-url"),
            *filter(None, map(variables.get, _UV_INDEX_VARIABLES[1:3])),
        ]
        sources = [*self._sources(), *(f"--index-url={url}" for url in named[-1:])]
        program = find_uv(self._run, variables["PATH"]) or fetch_uv(
            pip, self._cache or self._scratch, sources
        )
        if program is None:
            self._console.info("The node has no uv, and its index gives none.")
            return None
        defaults = {"UV_CACHE_DIR": str((self._downloads or self._scratch) / "uv")}
        # With links, a job that changes an installed file would change it for all later jobs.
        defaults.update({"UV_LINK_MODE": "copy"} if self._cache else {})
        if bundle := variables.get("REQUESTS_CA_BUNDLE") or variables.get("CURL_CA_BUNDLE"):
            defaults["SSL_CERT_FILE"] = bundle
        own = {name: value for name, value in variables.items() if name.startswith("UV_")}
        # uv would take a file in a folder for the one of that name which an earlier job had there.
        renewed = [f"--refresh-package={name}" for name in self._names_in_folders()] if self._cache else []
        settings = settings._replace(
            options=[*settings.options, *renewed], variables={**defaults, **settings.variables, **own}
        )
        return Uv(
            program, self._overlay, self._run, settings, self._layout.code / project if project else None
        )

    def _without_overruled(self) -> dict[str, str]:
        """uv ranks variables above any file, so the image's mirror of PyPI would win over a private index."""
        settings, variables, has = dict(self._pip_settings), self._environment, self._job.has_variable
        if indexes.named_in(self._text, "-i|--index-url"):
            settings.pop("index-url", None)
        if self._needs_uv:
            has_own_default = variables.get("UV_DEFAULT_INDEX") or _UV_DEFAULT.search(self._text)
            if has_own_default and not (has("PIP_INDEX_URL") or has(CODEARTIFACT_VARIABLE)):
                settings.pop("index-url", None)
            if not has("PIP_EXTRA_INDEX_URL"):
                settings.pop("extra-index-url", None)
        return settings

    def _names_in_folders(self) -> set[str]:
        named = re.findall(r"(?:^|\s)(?:-f|--find-links)[ \t=]*(\S+)", self._text)
        named += self._pip_settings.get("find-links", "").split()
        folders = (
            self._layout.code / name.replace("file://", "") for name in (*self._wanted.wheel_folders, *named)
        )
        files = (_PACKAGE_FILE.fullmatch(file.name) for folder in folders for file in folder.glob("*"))
        return {found[1] for found in files if found}

    def _install_with(self, installer: Pip | Uv) -> None:
        wanted, code = self._wanted, self._layout.code
        file = main_file(wanted, code)
        listed = [*wanted.packages, *([f"--requirement={file}"] if file and not wanted.lock else [])]
        with installer.seeing_image():
            if wanted.lock:
                for name in filter(None, (wanted.file, wanted.lock["unhashed_file"])):
                    self._install_locked(installer, code / name, wanted.lock["torch_libraries"])
            if listed:
                self._install_keeping_torch(installer, listed)
            if wanted.projects:
                installer.install(
                    [*self._sources(), "--no-deps", *(f"--editable={each}" for each in wanted.projects)]
                )

    def _install_locked(self, installer: Pip | Uv, file: Path, libraries: Sequence[str]) -> None:
        lines = torch_family.for_image(file.read_text("utf-8").splitlines(), libraries, self._image)
        if lines:
            installer.install(
                [*self._sources(), "--no-deps", f"--requirement={self._written(file.name, lines)}"]
            )

    def _install_keeping_torch(self, installer: Pip | Uv, listed: list[str]) -> None:
        """Otherwise an unpinned torchvision would bring the newest torch, which the driver may not run."""
        installed = versions(self._overlay.installed())
        pins = torch_family.pins({**self._image, **installed})
        if pins:
            try:
                return installer.install(
                    [*self._sources(), f"--constraint={self._written('torch.txt', pins)}", *listed]
                )
            except InstallError as error:
                if not error.is_conflict:
                    raise
            self._console.info(
                "Trying again, without holding torch and its libraries to the image's versions."
            )
        return installer.install([*self._sources(), *listed])

    def _sources(self) -> list[str]:
        folders = (f"--find-links={self._layout.code / folder}" for folder in self._wanted.wheel_folders)
        return [*(["--no-index"] if self._wanted.offline else []), *folders]

    def _written(self, name: str, lines: list[str]) -> Path:
        (self._scratch / name).write_text("".join(f"{line}\n" for line in lines), "utf-8")
        return self._scratch / name

    def _run(self, command: Sequence[str], variables: Mapping[str, str], is_shown: bool) -> Ran:
        output = Output(self._console.masker, forward=self._console.write if is_shown else None)
        environment = {**self._environment, **variables}
        code = self._children.run(command, folder=self._layout.code, environment=environment, output=output)
        return Ran(code, output.tail())
