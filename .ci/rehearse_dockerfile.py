"""Run the Dockerfile's install command, start command and health check without a Docker engine.

The commands are read from the Dockerfile. The image's paths move under the directory given, and its
port to a free one. The base image and the final stage's user are not exercised.
"""

import json
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parent.parent
IMAGE_PATH = re.compile(r"(?<![\w/.])(?=/(?:src|opt|data)\b)")


def read_stages(root):
    """Each stage as a list of instructions with their arguments."""
    stages = []
    for line in (CHECKOUT / "Dockerfile").read_text().replace("\\\n", " ").splitlines():
        instruction, _, argument = line.partition(" ")
        if instruction == "FROM":
            stages.append([])
        elif instruction.isupper():
            stages[-1].append((instruction, IMAGE_PATH.sub(str(root), argument)))
    return stages


def build(stage):
    for instruction, argument in stage:
        match instruction:
            case "WORKDIR":
                workdir = Path(argument)
                workdir.mkdir(parents=True)
            case "COPY":
                *sources, target = argument.split()
                for source in sources:
                    copy = shutil.copytree if (CHECKOUT / source).is_dir() else shutil.copy
                    copy(CHECKOUT / source, workdir / target)
            case "RUN":
                subprocess.run(argument, shell=True, cwd=workdir, check=True)
            case _:
                sys.exit(f"cannot rehearse {instruction} in the build stage")
    shutil.rmtree(workdir)  # The final stage has no sources.


def serve(stage, root):
    image = dict(stage)
    env = {"PATH": os.defpath}
    for setting in shlex.split(" ".join(value for name, value in stage if name == "ENV")):
        name, _, value = setting.partition("=")
        env[name] = value.replace("$PATH", env["PATH"])
    Path(image["VOLUME"]).mkdir(mode=0o700)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = str(probe.getsockname()[1])
    start = [*json.loads(image["ENTRYPOINT"]), *json.loads(image["CMD"]), "--port", port]
    check = json.loads(image["HEALTHCHECK"].partition("CMD")[2].replace(image["EXPOSE"], port))

    def is_healthy():
        return subprocess.run(check, env=env, cwd=root, capture_output=True).returncode == 0

    gateway = subprocess.Popen(start, env=env, cwd=root)
    try:
        deadline = time.monotonic() + 30
        while not is_healthy():
            if gateway.poll() is not None or time.monotonic() > deadline:
                sys.exit("the gateway did not become healthy")
            time.sleep(0.2)
        gateway.terminate()
        if status := gateway.wait(timeout=10):  # As long as `docker stop` waits.
            sys.exit(f"the gateway exited with status {status} on SIGTERM")
    finally:
        gateway.kill()
    if is_healthy():
        sys.exit("the health check passes without a gateway")
    print("The Dockerfile's commands install, start, pass the health check and stop.")


if __name__ == "__main__":
    root = Path(sys.argv[1]).resolve()
    build_stage, final_stage = read_stages(root)
    build(build_stage)
    serve(final_stage, root)
