"""Made-up requests, points and runs, for testing what is derived from them."""

from dataclasses import fields, replace

from ansible_collections.cpubench.llm.plugins.module_utils import client_track
from ansible_collections.cpubench.llm.plugins.module_utils.client_track import Request
from ansible_collections.cpubench.llm.plugins.module_utils.load import STANDARD, Length, Load, Workload
from ansible_collections.cpubench.llm.plugins.plugin_utils.measuring.run import _host_record
from ansible_collections.cpubench.llm.plugins.plugin_utils.results.ledger import Ledger
from ansible_collections.cpubench.llm.plugins.plugin_utils.results.records import (
    FORMAT,
    Configuration,
    PointRecord,
    RunRecord,
    ServerTrack,
)

from .machines import plan_of, probed

CHAT = Workload("chat", 1, Length(512), Length(512))
CONFIGURATION = Configuration("a", "vllm", "org/model", "bfloat16", "socket", "single", 8, False)


def streams(count=1, ttft_s=0.5, itl_s=0.05, tokens=31, until=60):
    """Staggered streams of equal requests, back to back."""
    duration = ttft_s + itl_s * (tokens - 1)
    starts = (
        duration * (number + stream / count) for stream in range(count) for number in range(int(until / duration) + 1)
    )
    return [
        Request(
            start,
            tokens,
            100,
            False,
            [start + ttft_s + itl_s * n for n in range(tokens)],
            [1] * tokens,
            tokens,
            start + duration,
        )
        for start in starts
    ]


REQUESTS = streams(2)
CLIENT = client_track.reduce(REQUESTS, 10, 50)
TIMELINE = client_track.timeline(REQUESTS, 0, 60)


def server_track(**known):
    return ServerTrack(
        **{
            **dict.fromkeys(field.name for field in fields(ServerTrack)),
            "replica_share_percent": [],
            "timeline": {},
            **known,
        }
    )


def point(rate, concurrency=1, repeat=1, workload=CHAT, reasons=(), server=None, client=None, **configuration):
    return PointRecord(
        id=f"p{abs(hash((concurrency, repeat, workload, *configuration.values())))}",
        configuration=replace(CONFIGURATION, **configuration),
        load=Load(workload, concurrency, None, STANDARD, True),
        repeat=repeat,
        reasons=list(reasons),
        client=replace(CLIENT, output_tokens_per_s=rate, **(client or {})),
        client_timeline=TIMELINE,
        server=server,
    )


def stored(folder, points, **given):
    """Written to a folder and read back."""
    run = plan_of({"a": probed("a", **given)})
    host = _host_record(run, run.hosts["a"], {"a": {}})
    names = dict.fromkeys(each.configuration.host for each in points)
    hosts = {
        name: replace(host, points=[each.id for each in points if each.configuration.host == name]) for name in names
    }
    ledger = Ledger(folder)
    ledger.write_run(
        RunRecord(FORMAT, folder.name, "baseline", "2027-01-01T00:00:00+00:00", hosts, {}, "2027-01-01T01:00:00+00:00")
    )
    for each in points:
        ledger.write_point(each)
    return ledger.read()
