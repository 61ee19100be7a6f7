import dataclasses

from hlt.distill.examples import Viewer, draw
from hlt.distill.pipeline import batches
from hlt.distill.settings import Recipe
from tests.scripted import small_item

ITEMS = [(domain, number) for domain in "ab" for number in range(40)]


def stream(items, steps, seed=0):
    return batches(items, 8, steps, seed, lambda item: (item[0], item[1] // 4), lambda item: item[0])


def test_a_batch_holds_whole_conversations_of_one_domain_and_follows_the_seed():
    found = stream(ITEMS, steps=10)
    assert all(len({(domain, number // 4) for domain, number in batch}) == 2 for batch in found)
    assert all(len({domain for domain, _ in batch}) == 1 for batch in found)
    assert stream(ITEMS, steps=20)[:10] == found != stream(ITEMS, steps=10, seed=1)


def test_each_epoch_holds_each_item_once_in_a_new_order():
    items = ITEMS + [(name, 0) for name in "cdefghij"]
    seen = [item for batch in stream(items, steps=22) for item in batch]
    assert sorted(seen[:88]) == sorted(seen[88:]) == items and seen[:88] != seen[88:]


def test_a_short_run_meets_many_domains_though_their_sizes_are_uneven():
    items = [(domain, number) for domain in range(30) for number in range(33 + domain % 7)]
    domains = [{domain for domain, _ in batch} for batch in stream(items, steps=20)]
    assert len(set().union(*domains)) >= 15
    assert sum(len(own) == 1 for own in domains) >= 15


def test_one_item_is_enough():
    assert stream([("a", 1)], steps=2) == [[("a", 1)] * 8] * 2


def test_only_the_items_that_a_run_reaches_are_rendered(tiny_policy):
    items = [small_item(f"Request {n}." + " More." * 400 * (n % 2)) for n in range(40)]
    items = [dataclasses.replace(item, id=str(n), group=str(n)) for n, item in enumerate(items)]
    seen = []
    viewer = Viewer(tiny_policy.renderer, lambda item: seen.append(item) or item.views["polluted"], 780)
    kept, too_long, _ = draw(items, [viewer], Recipe(steps=3, batch_size=2), seed=0)
    assert [int(item.id) % 2 for item in kept] == [0] * 6
    assert 0 < too_long == len(seen) - 6 < 20
