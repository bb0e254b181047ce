"""Checks a pair of texts either way round."""

from clinsim import conflicts


def kinds(a: str, b: str) -> set[str]:
    forward, backward = ({one.kind for one in conflicts(*pair)} for pair in ((a, b), (b, a)))
    assert forward == backward
    return forward
