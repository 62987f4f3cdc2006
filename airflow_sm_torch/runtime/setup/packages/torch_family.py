"""torch, and the packages that work only with the build of it that they came with."""

from __future__ import annotations

import re
from typing import Collection, Mapping

_BUILT_FOR_TORCH = ("torch", "torchvision", "torchaudio", "torch-xla", "torch-neuronx")
_CUDA_LIBRARY = re.compile(r"nvidia-(?!ml-py).*|cuda-.*|(pytorch-)?triton(-rocm)?")


def is_cuda_library(name: str) -> bool:
    return bool(_CUDA_LIBRARY.fullmatch(name))


def pins(image: Mapping[str, str]) -> list[str]:
    """Constraints that keep the image's own."""
    kept = (name for name in image if name in _BUILT_FOR_TORCH or is_cuda_library(name))
    return [f"{name}=={image[name]}" for name in kept]


def for_image(locked: list[str], libraries: Collection[str], image: Mapping[str, str]) -> list[str]:
    """A lock's lines, less the CUDA libraries of a torch that the image has. They take gigabytes."""
    wanted = {line.split()[0].partition("==")[2] for line in locked if line.startswith("torch==")}
    own = image.get("torch", "")
    is_same_release = {version.partition("+")[0] for version in wanted} == {own.partition("+")[0]}
    if is_same_release and (own in wanted or not any("+" in version for version in wanted)):
        return [line for line in locked if line.partition("==")[0] not in libraries]
    return locked


def in_use(image: Mapping[str, str], installed: Mapping[str, str]) -> str:
    """For the log. Empty if the job has no torch."""
    if "torch" in installed:
        replaced = f", in place of the image's {image['torch']}" if "torch" in image else ""
        torch = f"torch {installed['torch']} from the requirements{replaced}"
    elif "torch" in image:
        torch = f"the image's torch {image['torch']}"
    else:
        return ""
    libraries = [f"{name} {version}" for name, version in sorted(installed.items()) if is_cuda_library(name)]
    if libraries:
        return f"Using {torch}, and these CUDA libraries from the requirements: {', '.join(libraries)}."
    return f"Using {torch}. No CUDA library was added or replaced."
