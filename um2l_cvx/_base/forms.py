"""Registration: a package's own form of a term or a problem, and the public names of classes."""

from collections.abc import Callable, Iterable
from typing import Any, Generic, TypeVar

from um2l_cvx._base.errors import InputError

R = TypeVar("R")
Form = TypeVar("Form", bound=Callable[..., Any])


class Forms(Generic[R]):
    """Functions of a term, by its class, or by itself if it is a name.

    A term that has none is refused: there is no default.
    """

    def __init__(self, what: str) -> None:
        self.what = what
        self._forms: dict[type | str, tuple[Callable[..., R], Callable[[Any], bool]]] = {}

    def register(
        self, kind: type | str, *, when: Callable[[Any], bool] = lambda term: True
    ) -> Callable[[Form], Form]:
        """A decorator. ``when`` says whether a given term of that class has all that it needs."""

        def keep(form: Form) -> Form:
            self._forms[kind] = form, when
            return form

        return keep

    def _find(self, term: object) -> Callable[..., R] | None:
        kinds = (term,) if isinstance(term, str) else type(term).__mro__
        found = (self._forms[kind] for kind in kinds if kind in self._forms)
        return next((form for form, when in found if when(term)), None)

    def supports(self, term: object) -> bool:
        return self._find(term) is not None

    def __call__(self, term: object, *arguments: Any) -> R:
        form = self._find(term)
        if form is None:
            raise InputError(f"{term!r} has no {self.what}.")
        return form(term, *arguments)


def overrides(term: object, base: type, *methods: str) -> bool:
    """Whether the term supplies any of these optional methods of its base class."""
    return any(getattr(type(term), name) is not getattr(base, name) for name in methods)


def publish(module: str, things: Iterable[Any]) -> list[Any]:
    """Name those of the things that are our classes and functions by a public module, so that a
    pickle outlives any move of a private one."""
    ours = [each for each in things if callable(each) and each.__module__.startswith("um2l_cvx")]
    for each in ours:
        each.__module__ = module
    return ours
