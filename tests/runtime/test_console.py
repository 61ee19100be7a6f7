import queue
import types

from rich.console import Console

from hlt import console


def test_time_left_counts_the_whole_batch(monkeypatch):
    clock, lines = types.SimpleNamespace(now=0), queue.Queue()
    monkeypatch.setattr(console, "time", types.SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(console, "_console", Console(force_terminal=False))
    monkeypatch.setattr(console, "log", lines.put)
    with console.progress("Evaluating", 288) as advance:
        clock.now = 300
        for _ in range(16):
            advance(1)
        # 17 more batches of five minutes each.
        assert lines.get(timeout=60) == "Evaluating: 16/288, 1:25:00 left"
    assert lines.empty()
