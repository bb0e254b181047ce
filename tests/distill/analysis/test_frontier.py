from hypothesis import given, settings
from hypothesis import strategies as st

from distill.analysis.statistics import on_frontier


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.tuples(st.integers(1, 6), st.integers(-3, 3)), max_size=12))
def test_the_frontier_matches_brute_force(points):
    beaten = [
        any(other != point and other[0] >= point[0] and other[1] >= point[1] for other in points) for point in points
    ]
    assert on_frontier(points) == [not lost for lost in beaten]
