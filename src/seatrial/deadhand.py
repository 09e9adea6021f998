"""Clears up after this process, even if it is killed."""

import subprocess
from collections.abc import Sequence


class DeadHand:
    """Runs a shell script if this process ends, however it does, without having let go."""

    def __init__(self, script: str, arguments: Sequence[str], held: Sequence[int] = ()) -> None:
        """`arguments` are the script's $0, $1 and so on. `held` stay open until it has ended."""
        # It leaves the family at once, since Ray kills a worker's children along with it. A job
        # in the background gets no input, so the pipe reaches it as descriptor 2.
        waiting = f"exec 2<&0; (read -r _ <&2 && exit; exec 2>&1; {script}) &"
        self._starter = subprocess.Popen(
            ["/bin/sh", "-c", waiting, *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
            pass_fds=held,
        )
        self._starter.wait()

    def let_go(self) -> None:
        self._starter.communicate(b"\n")
