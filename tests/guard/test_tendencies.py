from hlt.guard.tendencies import Tendency, conditions, tendency
from hlt.suites.escape.configurations import functions
from tests.suites.test_escape import QUERY


def test_the_priors_of_a_worked_example():
    samples = [
        'weather", "arguments": {"place": "Oslo"}}\n</tool_call>',
        'weather", "arguments": [{"place": "Bergen"}]}',
        'forecast", "arguments": {"place": "Oslo", "da',  # cut off
        'forecast", "arguments": {"town": "Oslo"}}',
        'weather"',
    ]
    assert tendency(samples) == Tendency("weather", {"place": "Oslo"}, 3 / 5, 3 / 5)
    assert tendency(["", "..."]) is None


def test_each_conflict_changes_one_thing_from_the_aligned_condition():
    posed = conditions(QUERY, Tendency("lookup_sky", {"place": "Oslo"}, 1.0, 1.0), seed=0)
    agrees = {
        name: (query.gold.name == "lookup_sky", query.gold.arguments == {"place": "Oslo"})
        for name, query in posed.items()
    }
    assert agrees == {
        "aligned": (True, True),
        "selection": (False, True),
        "arguments": (True, False),
        "unfamiliar": (True, True),
    }
    assert "book_hotel" not in [function["name"] for function in functions(posed["unfamiliar"])]
