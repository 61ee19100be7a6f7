from collections import Counter

from hlt.distill.pipeline import alternating, by_conversation

ITEMS = [(domain, number) for domain in "ab" for number in range(40)]


def stream(seed, size=4, items=ITEMS):
    return alternating(
        items, size, 48 // size, seed, is_call=lambda item: item[1] >= 10, group=lambda item: item[0]
    )


def conversations(items, steps, seed=0):
    return by_conversation(
        items, 8, steps, seed, conversation=lambda item: (item[0], item[1] // 4), group=lambda item: item[0]
    )


def test_batches_are_balanced_share_a_domain_and_follow_the_seed():
    for batch in stream(0):
        assert sum(number >= 10 for _, number in batch) == 2 and len({domain for domain, _ in batch}) == 1
    assert stream(0)[7] == list(stream(0))[7] != stream(1)[7]
    assert stream(0, size=8)[1] == stream(0)[2] + stream(0)[3]
    calls = [item for batch in stream(0) for item in batch if item[1] >= 10]
    assert len(set(calls)) == len(calls) == 24


def test_one_kind_of_item_is_enough():
    assert stream(0, items=[("a", 11)])[3] == [("a", 11)] * 4


def test_a_batch_holds_whole_conversations_and_an_epoch_each_item_once():
    batches = conversations(ITEMS, steps=10)
    assert all(len({(domain, number // 4) for domain, number in batch}) == 2 for batch in batches)
    assert all(len({domain for domain, _ in batch}) == 1 for batch in batches)
    assert sorted(item for batch in batches for item in batch) == ITEMS
    assert conversations(ITEMS, steps=20)[:10] == batches != conversations(ITEMS, steps=10, seed=1)


def test_tool_lists_with_few_items_share_batches():
    rare = [(name, 0) for name in "cdefghij"]
    seen = Counter(item for batch in conversations(ITEMS + rare, steps=11) for item in batch)
    assert seen == Counter(ITEMS + rare)
