"""What the author of a backend needs."""

from anygauss._backend.protocol import Array, Backend, Container, Distribution, Shape
from anygauss._backend.registry import backend_of, get_backend, register_backend

__all__ = [
    "Array",
    "Backend",
    "Container",
    "Distribution",
    "Shape",
    "backend_of",
    "get_backend",
    "register_backend",
]
