"""`cupy.cuda`: devices and memory hooks. Each thread has its own current ones."""

import threading

DEVICES = 2
_ALLOCATION_UNIT = 512  # CuPy's pool rounds each request up to a multiple of this.


class _Current(threading.local):
    def __init__(self):
        self.device = 0
        self.entered_from = []
        self.hooks = []


current = _Current()


class Device:
    __hash__ = None

    def __init__(self, device=None):
        self.id = current.device if device is None else int(device)

    def __int__(self):
        return self.id

    def __eq__(self, other):
        return isinstance(other, Device) and other.id == self.id

    def __repr__(self):
        return f"<CUDA Device {self.id}>"

    def __enter__(self):
        if not 0 <= self.id < DEVICES:
            raise RuntimeError("cudaErrorInvalidDevice: invalid device ordinal")
        current.entered_from.append(current.device)
        current.device = self.id
        return self

    def __exit__(self, *_):
        current.device = current.entered_from.pop()


class MemoryHook:
    """Inside its `with` block, hears of each array that is not a view."""

    def __enter__(self):
        current.hooks.append(self)
        return self

    def __exit__(self, *_):
        current.hooks.remove(self)

    def malloc_preprocess(self, **kwargs):
        pass


def allocate(size):
    """Tell the hooks of a request for `size` bytes."""
    for hook in current.hooks if size else ():
        rounded = -(-size // _ALLOCATION_UNIT) * _ALLOCATION_UNIT
        hook.malloc_preprocess(device_id=current.device, size=size, mem_size=rounded)
