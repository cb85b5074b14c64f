"""The process that holds the local model. It answers JSON lines until its input closes."""

import os
import queue
import sys
import threading
from typing import Literal, NoReturn

import msgspec

from pi_memory._embedding import download
from pi_memory._errors import PiMemoryError, describe


class WorkerRequest(msgspec.Struct):
    """One text to read. `backlog` marks a stored text, which must not hold up a prompt."""

    number: int
    text: str
    backlog: bool


class WorkerReply(msgspec.Struct):
    """One line from the worker: a change of its state, or the vector for the request `number`."""

    kind: Literal["prepared", "ready", "failed", "read"]
    number: int = 0
    vector: bytes = b""
    problem: str = ""


def main() -> None:
    """Load the model, downloading it first if need be, and answer requests until the input closes."""
    # Replies get a descriptor of their own, where no library's printing can land.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    prompts: queue.SimpleQueue[WorkerRequest] = queue.SimpleQueue()
    backlog: queue.SimpleQueue[WorkerRequest] = queue.SimpleQueue()
    sending = threading.Lock()

    def send(reply: WorkerReply) -> None:
        replies.write(msgspec.json.encode(reply) + b"\n")
        replies.flush()

    def listen() -> NoReturn:
        try:
            for line in sys.stdin.buffer:
                request = msgspec.json.decode(line, type=WorkerRequest)
                (backlog if request.backlog else prompts).put(request)
        finally:
            os._exit(0)  # the parent is gone, however it ended

    def serve(requests: queue.SimpleQueue[WorkerRequest]) -> NoReturn:
        try:
            while True:
                request = requests.get()
                vector = model.embed(request.text).tobytes()
                with sending:
                    send(WorkerReply("read", request.number, vector))
        finally:
            os._exit(1)

    # On Windows, loading NumPy hangs while another thread reads standard input.
    from pi_memory._embedding.model import Model

    threading.Thread(target=listen, daemon=True).start()
    try:
        if not download.is_prepared():
            download.fetch_model(progress=False)
            send(WorkerReply("prepared"))  # the parent starts a fresh worker, which needs less memory
            os._exit(0)
        model = Model(download.model_folder(), download.graph_path())
        model.embed("warm")
    except Exception as error:
        known = error if isinstance(error, PiMemoryError) else download.damaged_model_error(error)
        send(WorkerReply("failed", problem=describe(known)))
        os._exit(1)
    send(WorkerReply("ready"))
    threading.Thread(target=serve, args=[backlog], daemon=True).start()
    serve(prompts)


if __name__ == "__main__":
    main()
