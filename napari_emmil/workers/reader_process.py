"""A process that reads patches. It imports no torch, and ends with an error when its pipe closes.

A pickled `(key, request)` on standard input is answered with the patches, or with an exception. A request of
None closes that key's slide, and gets no answer.
"""

import os
import pickle
import sys

from napari_emmil.slides.patches import Patches, PatchReader


def _serve() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # a decoder that prints must not spoil a reply
    readers: dict[int, PatchReader] = {}
    while True:
        key, request = pickle.load(sys.stdin.buffer)
        if request is None:
            if key in readers:
                readers.pop(key).slide.close()
            continue
        open_slide, geometry, cells, options = request
        reply: Patches | Exception
        try:
            if key not in readers:
                readers[key] = PatchReader(open_slide(), geometry)
            reply = readers[key].read(cells, **options)
        except Exception as error:
            reply = error
        pickle.dump(reply, replies, protocol=5)
        replies.flush()


if __name__ == "__main__":
    _serve()
