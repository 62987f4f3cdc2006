"""A stand-in for the docker and podman programs: `python <this file> STATE_FOLDER COMMAND ...`.

Buildah pulls and keeps the images. A container is a bubblewrap sandbox with its own processes and variables,
which sees the image's /opt and its volumes, and of this machine all but /opt and /tmp. As with a real engine,
it outlives its client, and then finds its input closed. `calls` in the state folder lists the commands.
"""

import argparse
import json
import os
import select
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path


def buildah(*arguments):
    done = subprocess.run(["buildah", *arguments], stdout=subprocess.PIPE, text=True)
    return done.stdout.strip() if done.returncode == 0 else sys.exit(125)


def sandbox(options, root):
    hidden = [Path("/proc"), Path("/opt"), Path("/tmp")]
    words = ["bwrap", "--unshare-pid", "--as-pid-1"]
    for path in sorted(set(Path("/").iterdir()) - set(hidden)):
        words += ["--symlink", path.readlink(), path] if path.is_symlink() else ["--dev-bind", path, path]
    words += ["--proc", "/proc", "--tmpfs", "/tmp", "--ro-bind-try", root / "opt", "/opt", "--chdir", "/"]
    # The tests' Python stands for the image's.
    for path in [sys.prefix, sys.base_prefix]:
        words += ["--ro-bind", path, path] if path.startswith("/tmp/") else []
    for volume in options.volume:
        words += ["--bind", *volume.split(":")]
    return [*words, "--", options.entrypoint, *options.command]


def run(state, arguments):
    parser = argparse.ArgumentParser()
    for flag in ("--rm", "--interactive"):
        parser.add_argument(flag, action="store_true", required=True)
    for flag in ("--pull", "--name", "--user", "--network", "--ipc", "--gpus", "--device", "--entrypoint"):
        parser.add_argument(flag)
    for flag in ("--env", "--volume"):
        parser.add_argument(flag, action="append", default=[])
    parser.add_argument("image")
    parser.add_argument("command", nargs=argparse.REMAINDER)
    options = parser.parse_args(arguments)
    root = Path(buildah("mount", buildah("from", "--pull-never", f"--name={options.name}", options.image)))
    variables = dict(each.split("=", 1) for each in options.env)
    container = subprocess.Popen(
        sandbox(options, root),
        env={"PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin", **variables},
        stdin=subprocess.PIPE,
        start_new_session=True,
    )
    (state / options.name).write_text(str(container.pid))

    def attach():
        while data := os.read(0, 4096):
            os.write(container.stdin.fileno(), data)
        container.stdin.close()

    threading.Thread(target=attach, daemon=True).start()
    code = container.wait()
    (state / options.name).unlink(missing_ok=True)
    os._exit(code)


def remove(state, name):
    with suppress(OSError):
        group = int((state / name).read_text())
        handle = os.pidfd_open(group)
        os.killpg(group, signal.SIGKILL)
        select.select([handle], [], [])


def main(state, command, *arguments):
    with (state / "calls").open("a") as calls:
        calls.write(json.dumps([command, *arguments]) + "\n")
    if command == "run":
        run(state, arguments)
    elif command == "rm":
        remove(state, arguments[-1])
    elif command == "image":
        buildah("inspect", "--type=image", arguments[-1])
    else:
        buildah(command, *arguments)


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
