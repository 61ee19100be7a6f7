"""Times what users call, each beside its fastest peer, on one core. Needs the `test` extra, and Linux.

    HLT_PUBLIC_DATA=... python -m benchmarks.speed [KEY ...] [--inputs small large] [--gguf MODEL.gguf]

key         hlt                                       beside
sft, opd    a whole short `distill` run, with LoRA    TRL's SFTTrainer and SDFTTrainer, with PEFT
eval        three views                               batched transformers
eval_llama  the same                                  llama-server, with its prompt cache
act         a conversation's next calls, by `serve`   the same, once each has answered the first
start       from launch to a first token              transformers
audit, bench, export, guard                           parsing the log, copying the weights, one `escape` run
check       `hlt.check` on 50 turns, in milliseconds

Each side is a new process, with the same weights and precision. It is timed by its CPU seconds, which count
start-up. hlt has nothing compiled beforehand, except for `start`. The small input is ToolTalk, and the large one
is tau-bench's airline log, whose policy and tools have 3,700 tokens.

`eval_llama` and `act` need `--gguf`, the model at the same precision, and a llama-server built for this CPU.
The last line is JSON. Its `speedups` are those of the last input.
"""

import argparse
import contextlib
import dataclasses
import functools
import itertools
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil

import hlt
from benchmarks import apart, peers
from benchmarks.peers import Figures, Ids

LOGS = {"small": "tooltalk/dialogues.jsonl.gz", "large": "tau-bench/airline-trajectories.json"}
TOOLS = {"large": "tau-bench/airline-tools.json"}
VIEWS = ("original", "polluted", "oracle")
NEW_TOKENS = 64
LONGEST_PROMPT = 5000  # TRL needs 2 to 3 GiB for each 1,000 tokens
TRAIN = {"lora_rank": 16, "lora_scale": 2.0, "lora_layers": 0.75, "learning_rate": 5e-4, "rollouts": 4}
TRAIN |= {"max_new_tokens": NEW_TOKENS, "cpu_pass_tokens": 8192}
# What TRL has no counterpart of is turned off.
TRAIN |= {"validation_items": 0, "original_share": 0.0, "gold_weight": 0.0, "cut_below": 0.0}
CHECKED_TURNS = 50


def run_job(job: str, workdir: Path, settings: dict[str, Any]) -> Figures:
    """As the command line does, with an empty cache of compiled programs."""
    from hlt.runtime import caches

    caches.share_one_heap()
    start, compiling = time.perf_counter(), []
    if "model.source" in settings:
        import jax.monitoring

        caches.cache_compilations(f"{workdir}-compiled")
        jax.monitoring.register_event_duration_secs_listener(
            lambda event, seconds, **_: compiling.append(
                seconds * ("mlir" in event or "backend_comp" in event)
            )
        )
    with contextlib.redirect_stdout(sys.stderr):
        hlt.run(job, workdir, settings)
    return {"compiling_share": sum(compiling) / (time.perf_counter() - start)}


def first_token(folder: str, dtype: str, compiled: str) -> Figures:
    from hlt.runtime import caches

    caches.cache_compilations(compiled)
    hlt.load(folder, dtype=dtype, sampling=hlt.Sampling(1)).act([{"role": "user", "content": "Hello."}])
    return {}


@dataclasses.dataclass
class Server:
    url: str
    process: psutil.Process

    @property
    def seconds(self) -> float:
        return sum(self.process.cpu_times()[:2])

    def post(self, path: str, body: dict[str, Any]) -> Any:
        headers = {"Content-Type": "application/json"}
        with urllib.request.urlopen(
            urllib.request.Request(self.url + path, json.dumps(body).encode(), headers)
        ) as reply:
            return json.load(reply)

    def complete(self, prompt: Ids) -> str:
        """llama-server's quickest route, with no template and no grammar."""
        body = {"prompt": prompt, "n_predict": NEW_TOKENS, "temperature": 0, "samplers": ["temperature"]}
        return self.post("/completion", body)["content"]


@contextlib.contextmanager
def serving(command: list[str], ready: str, **variables: str) -> Iterator[Server]:
    """Runs a command with a free port in place of PORT, until the path `ready` answers."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    command = [part.replace("PORT", port) for part in command]
    with subprocess.Popen(command, stdout=sys.stderr, env=os.environ | variables) as process:
        try:
            server = Server(f"http://127.0.0.1:{port}", psutil.Process(process.pid))
            while process.poll() is None:
                with contextlib.suppress(urllib.error.URLError), urllib.request.urlopen(server.url + ready):
                    break
                time.sleep(1)
            yield server
        finally:
            process.terminate()


class Trials:
    """One input. Each key is a method that gives hlt's figures and the other side's."""

    def __init__(self, options: argparse.Namespace, size: str, folder: Path) -> None:
        from hlt.chat.render import Renderer
        from hlt.model.huggingface import find_folder

        self.options, self.folder, data = options, folder, Path(os.environ["HLT_PUBLIC_DATA"])
        self.log, self.tools = data / LOGS[size], data / TOOLS[size] if size in TOOLS else ""
        self.weights = str(find_folder(options.model)), options.dtype
        self.model = dict(zip(("model.source", "model.dtype"), self.weights, strict=True))
        self.renderer = Renderer.load(self.weights[0])
        self.job = functools.cache(self._job)

    def sft(self) -> tuple[Figures, Figures]:
        golds = [self.renderer.reply(item.gold.reply).tolist() for item in self.items]
        theirs = apart.run(peers.sft, *self.weights, self.train, self.view("polluted"), golds)
        return self.job("distill:sft"), theirs

    def opd(self) -> tuple[Figures, Figures]:
        theirs = apart.run(peers.opd, *self.weights, self.train, self.view("polluted"), self.view("oracle"))
        return self.job("distill:opd"), theirs

    def eval(self) -> tuple[Figures, Figures]:
        stops = list(self.renderer.stop_ids)
        return self._with_outputs(apart.run(peers.generate, *self.weights, self.prompts, NEW_TOKENS, stops))

    def eval_llama(self) -> tuple[Figures, Figures]:
        with self._llama() as server:
            outputs = list(map(server.complete, self.prompts))
            theirs = {"outputs": outputs, "seconds": server.seconds}
        return self._with_outputs(theirs)

    def act(self) -> tuple[Figures, Figures]:
        turns, tools = self._running_conversation()
        flags = [f"--config.{key}={value}" for key, value in (self.model | {"port": "PORT"}).items()]
        command = [
            sys.executable,
            "-m",
            "hlt.main",
            "--config=serve",
            f"--workdir={self.folder}/serve",
            *flags,
        ]

        def ours(server: Server, messages: list[Any]) -> None:
            server.post(
                "/v1/chat/completions", {"messages": messages, "tools": tools, "max_tokens": NEW_TOKENS}
            )

        def theirs(server: Server, messages: list[Any]) -> None:
            server.complete(self.renderer.prompt(messages, tools).tolist())

        def timed(started: Any, ask: Any) -> Figures:
            with started as server:
                marks = [ask(server, messages) or server.seconds for messages in turns]
            each = [round(after - before, 2) for before, after in itertools.pairwise(marks)]
            return {"seconds": sum(each), "each": each, "until_first_answer": marks[0]}

        own = serving(command, "/v1/models", JAX_COMPILATION_CACHE_DIR=f"{self.folder}/serve-compiled")
        return timed(own, ours), timed(self._llama(), theirs)

    def start(self) -> tuple[Figures, Figures]:
        cold, warm = (apart.run(first_token, *self.weights, f"{self.folder}/start") for _ in range(2))
        prompt = self.renderer.prompt([{"role": "user", "content": "Hello."}]).tolist()
        theirs = apart.run(peers.generate, *self.weights, [prompt], 1, list(self.renderer.stop_ids))
        return warm | {"with_nothing_compiled": cold["seconds"]}, theirs

    def audit(self) -> tuple[Figures, Figures]:
        return self.job("audit"), apart.run(peers.parse_log, self.log)

    def bench(self) -> tuple[Figures, Figures]:
        return self.job("bench"), apart.run(peers.parse_log, self.log)

    def export(self) -> tuple[Figures, Figures]:
        self.job("distill:sft")
        return self.job("export"), apart.run(peers.copy_weights, self.weights[0])

    def guard(self) -> tuple[Figures, Figures]:
        return self.job("guard"), self.job("escape")

    @functools.cached_property
    def items(self) -> list[Any]:
        from etils import epath

        from hlt.bench.select import select
        from hlt.bench.stored import read_items

        self.job("bench")
        every = select(read_items(epath.Path(self.folder / "bench/items.jsonl")))
        fitting = (
            dataclasses.replace(item, split="train")
            for item in every
            if not item.mistake
            and len(self.renderer.prompt(item.views["polluted"], item.tools)) <= LONGEST_PROMPT
        )
        return list(itertools.islice(fitting, self.options.items))

    @property
    def train(self) -> dict[str, Any]:
        size = min(4, len(self.items))
        return TRAIN | {"batch_size": size, "steps": len(self.items) // size}

    @property
    def prompts(self) -> list[Ids]:
        """The distinct ones, with those that share a prefix side by side."""
        return [list(ids) for ids in sorted({tuple(ids) for name in VIEWS for ids in self.view(name)})]

    def view(self, name: str) -> list[Ids]:
        return [self.renderer.prompt(item.views[name], item.tools).tolist() for item in self.items]

    def _job(self, job: str) -> Figures:
        if job in ("audit", "bench"):
            settings = {"data.source": self.log, "data.tools": self.tools}
        elif job == "export":
            settings = {"model.source": self.folder / "distill-sft"}
        elif job in ("guard", "escape"):
            settings = self.model | {"data.limit": self.options.items}
        else:
            path = self.folder / "items.jsonl"
            path.write_text("".join(json.dumps(item.to_record()) + "\n" for item in self.items))
            settings = self.model | {"data.source": path, "data.split": "train"}
            if job == "eval":
                settings |= {"views": ",".join(VIEWS), "sampling.max_new_tokens": NEW_TOKENS}
            else:
                settings |= {f"train.{key}": value for key, value in self.train.items()} | {
                    "teacher.view": "oracle"
                }
        return apart.run(run_job, job, self.folder / job.replace(":", "-"), settings)

    def _with_outputs(self, theirs: Figures) -> tuple[Figures, Figures]:
        ours, lines = self.job("eval"), (self.folder / "eval/predictions.jsonl").read_text().splitlines()
        written = {line["key"]: line["output"].strip() for line in map(json.loads, lines)}
        by_prompt = {
            tuple(ids): written[f"{item.id}/{name}"]
            for name in VIEWS
            for item, ids in zip(self.items, self.view(name), strict=True)
        }
        pairs = zip(self.prompts, theirs.pop("outputs"), strict=True)
        same = sum(by_prompt[tuple(ids)] == output.strip() for ids, output in pairs)
        counts = {"prompts": len(by_prompt), "tokens": sum(map(len, by_prompt)), "same_outputs": same}
        return ours | counts, theirs

    def _running_conversation(self) -> tuple[list[Any], Any]:
        """The history before each call of the log's first conversation with enough of them, and its tools."""
        from hlt.logs import read_conversations

        for conversation in read_conversations(str(self.log), tools=str(self.tools)):
            messages = conversation.messages
            turns = [messages[:at] for at, message in enumerate(messages) if "tool_calls" in message]
            if len(turns) > self.options.calls:
                return turns[: self.options.calls + 1], conversation.tools
        raise SystemExit(f"No conversation of {self.log} has over {self.options.calls} calls.")

    def _llama(self) -> contextlib.AbstractContextManager[Server]:
        own = ["--model", self.options.gguf, "--host", "127.0.0.1", "--port", "PORT"]
        return serving([self.options.llama_server, *own, *peers.LLAMA_OPTIONS.split()], "/health")


def check() -> Figures:
    """On built-in conversations joined to 50 turns. Each is new at its first check, and then goes on."""
    from hlt.bench import corpus

    times: dict[str, list[float]] = {"new": [], "call": [], "reply": []}
    messages, tools = [], {}
    for conversation in corpus.conversations(1500):
        messages += [
            message for message in conversation.messages if not messages or message["role"] != "system"
        ]
        tools |= {tool["function"]["name"]: tool for tool in conversation.tools}
        if len(messages) <= CHECKED_TURNS + 6:
            continue
        turns = [at for at in range(CHECKED_TURNS, len(messages)) if messages[at]["role"] == "assistant"]
        for turn in turns[:3]:
            start = time.process_time()
            hlt.check(messages[:turn], list(tools.values()), messages[turn])
            kind = "new" if turn == turns[0] else "call" if "tool_calls" in messages[turn] else "reply"
            times[kind].append(1000 * (time.process_time() - start))
        messages, tools = [], {}
    return {
        kind: {"median": statistics.median(own), "p95": statistics.quantiles(own, n=20)[-1], "n": len(own)}
        for kind, own in times.items()
    }


def rounded(figures: Any) -> Any:
    if isinstance(figures, dict):
        return {key: rounded(value) for key, value in figures.items()}
    return round(figures, 2) if isinstance(figures, float) else figures


def main() -> None:
    with_peers, others = ["sft", "opd", "eval", "eval_llama", "act"], ["audit", "bench", "export"]
    once = ["start", "guard"]  # These read neither log.
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("keys", nargs="*", default=[*with_peers, *others, *once, "check"])
    parser.add_argument("--inputs", nargs="+", choices=LOGS, default=list(LOGS))
    parser.add_argument("--items", type=int, choices=[1, 2, 3, *range(4, 257, 4)], metavar="N", default=16)
    parser.add_argument("--calls", type=int, default=5, help="that `act` times")
    parser.add_argument("--model", default="ibm-granite/granite-4.0-350m")
    parser.add_argument("--dtype", choices=["bfloat16", "float32"], default="bfloat16")
    parser.add_argument("--gguf")
    parser.add_argument("--llama-server", default="llama-server")
    options = parser.parse_args()
    if unknown := set(options.keys) - set(parser.get_default("keys")):
        parser.error(f"there is no key {unknown.pop()}")
    if not options.gguf and (skipped := {"eval_llama", "act"} & set(options.keys)):
        print(f"Without --gguf, {' and '.join(sorted(skipped))} cannot run.")
        options.keys = [key for key in options.keys if key not in skipped]
    os.environ.update(CUDA_VISIBLE_DEVICES="", JAX_PLATFORMS="cpu")
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})

    results: dict[str, Any] = {"items": options.items, "speedups": {}}
    for size in options.inputs if set(options.keys) - {"check"} else ():
        with tempfile.TemporaryDirectory() as folder:
            trials, results[size] = Trials(options, size, Path(folder)), {}
            for key in options.keys:
                if key == "check" or (key in once and size != options.inputs[0]):
                    continue
                ours, theirs = getattr(trials, key)()
                ratio = theirs["seconds"] / ours["seconds"]
                results[size][key] = rounded({"ratio": ratio, "hlt": ours, "other": theirs})
                results["speedups"] |= rounded({key: ratio}) if key in with_peers else {}
                print(size, key, json.dumps(results[size][key]), flush=True)
    if "check" in options.keys:
        results["check_ms"] = rounded(check())
    print(json.dumps(results))


if __name__ == "__main__":
    main()
