"""Known causes of failure: the text that identifies each, its failure class, and advice."""

from __future__ import annotations

import re
from typing import NamedTuple

from ..rank_hook.sm_torch_hook.frames import is_users

OUT_OF_MEMORY = "out_of_memory"
_CODE_FOLDER = "/code/"
_LONGEST_SOURCE_LINE = 200
_SEARCHED_CHARACTERS = 64 * 1024
_FRAME = re.compile(
    r'^[ |]*File "(.+)", line (\d+)(?:, in (.+))?$(?:\n[ |]* {4}(?!File ")(\S.*))?', re.MULTILINE
)
# Each rank of a decorated function has its own copy of the file.
_OWN_FOLDER = re.compile(rf"^(.*{_CODE_FOLDER})?(sm_torch_function/rank-\d+/)?")
_LIBRARY_FOLDER = re.compile(r".*(/(site|dist)-packages|/lib(64)?/python[\d.]+)/")
# Words by which a script says that it has handled an error.
_HANDLED = re.compile(r"retrying|will retry|trying again|falling back|skipping|reducing", re.IGNORECASE)


class Advice(NamedTuple):
    hint: str
    failure_class: str | None = None


class _KnownCause(NamedTuple):
    sign: str
    hint: str
    failure_class: str | None = None


_KNOWN_CAUSES = (
    _KnownCause(
        r"CUDA (error: )?out of memory|OutOfMemoryError|CUBLAS_STATUS_ALLOC_FAILED",
        "The GPU ran out of memory. Lower the batch size, shard the model, or take a larger instance.",
        OUT_OF_MEMORY,
    ),
    _KnownCause(
        r"\bMemoryError|can(no|')t allocate memory|out of memory|std::bad_alloc"
        r"|instance type with more memory",
        "The machine ran out of memory. Use fewer loader workers, a smaller batch, or a larger instance.",
        OUT_OF_MEMORY,
    ),
    _KnownCause(
        r"SIGKILL|signal: Killed",
        "SIGKILL most often comes from the kernel, when memory runs out. "
        "Use fewer loader workers, a smaller batch, or a larger instance.",
        OUT_OF_MEMORY,
    ),
    _KnownCause(
        r"No module named '?(?P<module>[\w.]+)",
        "Module {module} is missing. Add its package to requirements.txt, or its folder to dependencies.",
    ),
    _KnownCause(
        r"AccessDenied|Access Denied|403.{0,20}Forbidden|not authorized to perform:? s3",
        "Access was denied. Check that the job's role may list and read its inputs, and write its output.",
    ),
    _KnownCause(
        r"insufficient shared memory|unable to (write to file|allocate shared memory).{0,20}</torch_",
        "Shared memory is full. Use fewer loader workers, or give the node a larger /dev/shm.",
    ),
    _KnownCause(
        r"No space left on device|Disk quota exceeded",
        "The disk is full. Write less, or give the job more room: raise volume_size, if it has one.",
    ),
    _KnownCause(
        r"uncorrectable ECC error|GPU has fallen off the bus",
        "A GPU is faulty. A new job gets other machines.",
        "infrastructure",
    ),
    _KnownCause(
        r"terminate called without an active exception",
        "The process was aborted as it exited, with a thread still running. If the script uses "
        "torch.distributed, end it with torch.distributed.destroy_process_group().",
    ),
    _KnownCause(
        r"in loading state_dict",
        "The checkpoint does not fit the model. Check that both have the same layers and sizes. "
        'The keys of a model saved inside DistributedDataParallel start with "module.".',
    ),
    _KnownCause(
        r"Weights only load failed",
        "torch.load now takes only tensors by default. Save a state_dict; or, for a file that you trust, "
        "pass weights_only=False.",
    ),
    _KnownCause(
        r"shapes cannot be multiplied|size of tensor a .{0,40}must match|is invalid for input of size"
        r"|size mismatch|Sizes of tensors must match|stack expects each tensor to be equal size"
        r"|Expected input batch_size|expected input\[[\d, ]*\] to have \d+ channels|Dimension out of range"
        r"|must be the same as input size",
        "Two tensors have shapes that do not fit. Print the shape of each at that line, and compare it "
        "with what the layer or operation expects.",
    ),
    _KnownCause(
        r"to be on the same device|Input type .{0,60} and (weight|bias) type .{0,60}cuda"
        r"|Input type .{0,20}cuda.{0,40} and (weight|bias) type",
        "Two tensors are on different devices. Move the model and each batch with .to(device).",
    ),
    _KnownCause(
        r"must have the same dtype|expected .{0,20}to have the same dtype|expected scalar type"
        r"|Found dtype \w+ but expected|Input type .{0,60} and (weight|bias) type",
        "Two tensors have different dtypes. Convert one, as with .float(), or .long() for class labels.",
    ),
    _KnownCause(
        r"device-side assert triggered|index out of range in self|Target -?\d+ is out of bounds",
        "An index is out of range. Check the labels against the number of classes, and the token ids "
        "against the size of the embedding.",
    ),
    _KnownCause(
        r"Expected to have finished reduction in the prior iteration",
        "Some parameters got no gradient. Use them all in the loss, or give DistributedDataParallel "
        "find_unused_parameters=True.",
    ),
    _KnownCause(
        r"backward through the graph a second time",
        "A tensor of an earlier step is still in the graph. Detach what is kept from one step to the next.",
    ),
    _KnownCause(
        r"modified by an inplace operation",
        "A tensor was changed in place before the backward pass. Write x = x + y in the place of x += y, "
        "and drop inplace=True.",
    ),
    _KnownCause(
        r"does not require grad and does not have a grad_fn",
        "The loss is not tied to any trainable parameter. Look for no_grad, detach, item or frozen layers.",
    ),
    _KnownCause(
        r"op\.preamble\.length <= op\.nbytes|Received data size doesn't match expected size",
        "The ranks called collectives that do not match. Every rank must call the same ones in the same "
        "order, with tensors of one size. Look for a branch that only some ranks take.",
    ),
    _KnownCause(
        r"Default process group has not been initialized",
        "Call torch.distributed.init_process_group() first.",
    ),
    _KnownCause(
        r"not compiled with CUDA enabled|Found no NVIDIA driver|No CUDA GPUs are available"
        r"|doesn't have NCCL built in|only supported with GPUs",
        "The script wants a GPU, and has none. Take an instance type and an image for GPUs, or use the CPU "
        "with the gloo back end.",
    ),
    _KnownCause(
        r"invalid device ordinal|Duplicate GPU detected",
        "Each rank needs a GPU of its own. Call torch.cuda.set_device with LOCAL_RANK, and keep "
        "processes_per_instance at or below the number of GPUs.",
    ),
)


def diagnose(error: str, traceback: str = "") -> Advice:
    """``error`` must be only what ended the program, without earlier errors that it recovered from."""
    place = _last_own_frame(traceback)
    for cause in _KNOWN_CAUSES:
        if match := re.search(cause.sign, error[:_SEARCHED_CHARACTERS], re.IGNORECASE):
            hint = cause.hint.format(**match.groupdict())
            return Advice("\n".join(filter(None, (place, hint))), cause.failure_class)
    return Advice(place)


def is_handled(text: str) -> bool:
    return bool(_HANDLED.search(text))


def frames_in(traceback: str) -> list[tuple[str, int, str]]:
    """Each one's file, line and function, from the outermost."""
    return [(path, int(line), function) for path, line, function, _ in _FRAME.findall(traceback)]


def shown_frame(path: str, line: int | str, function: str, source: str) -> str:
    file = (_OWN_FOLDER if is_users(path) else _LIBRARY_FOLDER).sub("", path, count=1)
    within = f", in {function}" if function and function != "<module>" else ""
    # Not cut short, which could leave half of a secret unmasked.
    shown = f": {source.strip()}" if 0 < len(source.strip()) <= _LONGEST_SOURCE_LINE else ""
    return f"{file}, line {line}{within}{shown}"


def _last_own_frame(traceback: str) -> str:
    own = [frame for frame in _FRAME.findall(traceback) if is_users(frame[0])]
    if not own:
        return ""
    # An image may have a library in a folder of its own, as in /opt/NeMo.
    return f"Your code was at {shown_frame(*([each for each in own if _CODE_FOLDER in each[0]] or own)[-1])}"
