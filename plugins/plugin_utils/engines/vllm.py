"""vLLM's CPU backend."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ...module_utils.cpulist import render
from .engine import CacheState, Engine, Launch

VERSION = "0.32.0"
_TORCH = "torch==2.13.0"


class Vllm(Engine):
    native_command = ("vllm", "serve")
    container_options = (
        # Without these two the NUMA system calls are denied, and the server runs on with its memory unbound.
        "--cap-add=SYS_NICE",
        "--security-opt=seccomp=unconfined",
        "--shm-size=4g",  # the first message queue alone outgrows the usual 64 MiB
        "--pids-limit=-1",  # Podman's default of 2,048 counts threads
    )
    worker_title = r"^VLLM::Worker"
    metrics = {
        "output_tokens": "vllm:generation_tokens_total",
        "running": "vllm:num_requests_running",
        "waiting": "vllm:num_requests_waiting",
        "kv_cache_share": "vllm:kv_cache_usage_perc",
        "preemptions": "vllm:num_preemptions_total",
        "prefix_queries": "vllm:prefix_cache_queries_total",
        "prefix_hits": "vllm:prefix_cache_hits_total",
        "cache_config": "vllm:cache_config_info",
        **{
            f"{ours}_{part}": f"vllm:{theirs}_{part}"
            for ours, theirs in {
                "ttft_s": "time_to_first_token_seconds",
                "itl_s": "inter_token_latency_seconds",
                "e2e_s": "e2e_request_latency_seconds",
                "prompt_length": "request_prompt_tokens",
                "output_length": "request_generation_tokens",
            }.items()
            for part in ("sum", "count")
        },
    }
    planned = {
        **dict.fromkeys(("--model", "--served-model-name", "--revision"), "cpubench_model"),
        **dict.fromkeys(("--tensor-parallel-size", "-tp"), "cpubench_tensor_parallel"),
        **dict.fromkeys(("--data-parallel-size", "-dp", "--pipeline-parallel-size", "-pp"), "cpubench_replicas"),
        **dict.fromkeys(("--kv-cache-memory-bytes", "VLLM_CPU_KVCACHE_SPACE"), "cpubench_kv_cache_gib"),
        **dict.fromkeys(("--enable-prefix-caching", "--no-enable-prefix-caching"), "production.yml"),
        **dict.fromkeys(("--api-key", "VLLM_API_KEY"), "cpubench_api_key"),
        **dict.fromkeys(("--hf-token", "HF_TOKEN"), "cpubench_hf_token"),
        "--host": "cpubench_server_address",
        "--port": "cpubench_port",
        "--max-model-len": "cpubench_workloads",
        "--dtype": "cpubench_dtype",
        "VLLM_CPU_OMP_THREADS_BIND": "cpubench_server_cpus",
    }
    failures = {
        r"Available memory on node .* is less than": "Free memory on that node, or lower cpubench_concurrency.",
        r"larger than the available KV cache memory": "Raise cpubench_kv_cache_gib.",
        r"Address already in use": "Set another cpubench_port.",
        r"Illegal instruction": "This build needs instructions that the CPU lacks; set cpubench_image.",
        r"unrecognized arguments|invalid choice|invalid \w+ value": "Check cpubench_server_args.",
        r"trust_remote_code=True": (
            "If you trust the model's own code, add --trust-remote-code to cpubench_server_args."
        ),
        r"InvalidCxxCompiler": "Install g++, or add --enforce-eager to cpubench_server_args.",
    }

    def image(self, architecture: str) -> str:
        return f"docker.io/vllm/vllm-openai-cpu:v{VERSION}-{'arm64' if architecture == 'aarch64' else architecture}"

    def native_packages(self, architecture: str) -> list[str]:
        wheel = f"vllm-{VERSION}+cpu-cp38-abi3-manylinux_2_34_{architecture}.whl"
        return [_TORCH, f"https://github.com/vllm-project/vllm/releases/download/v{VERSION}/{wheel}"]

    def cpu_problem(self, architecture: str, isa: Sequence[str]) -> str | None:
        needed = {"x86_64": "avx2", "aarch64": "asimd"}.get(architecture)
        if needed is None:
            return f"vLLM's CPU builds run on x86_64 and aarch64, and this host is {architecture}."
        if needed not in isa:
            return (
                f"vLLM's CPU build needs {needed}, which this CPU does not show. In a VM, pass the host's "
                "CPU model through."
            )
        return None

    def arguments(self, launch: Launch) -> list[str]:
        batch_tokens, batch_requests = (4096, 256) if launch.offline else (2048, 128)  # upstream's, for each rank
        return [
            launch.model_path,
            f"--served-model-name={launch.served_name}",
            f"--host={launch.address}",
            f"--port={launch.port}",
            f"--dtype={launch.dtype}",
            f"--max-model-len={launch.max_tokens}",
            f"--tensor-parallel-size={len(launch.server.ranks)}",
            "--enable-prefix-caching" if launch.prefix_cache else "--no-enable-prefix-caching",
            "--disable-uvicorn-access-log",
            f"--max-num-batched-tokens={batch_tokens * len(launch.server.ranks)}",
            f"--max-num-seqs={max(batch_requests * len(launch.server.ranks), launch.most_running)}",
            *(["--middleware=cpubench.agent.key_guard.RequireKey"] if launch.keyed else []),
        ]

    def environment(self, launch: Launch) -> dict[str, str]:
        return {
            "VLLM_CPU_OMP_THREADS_BIND": "|".join(render(rank.cpus) for rank in launch.server.ranks),
            "VLLM_CPU_KVCACHE_SPACE": str(launch.kv_cache_gib),
            "VLLM_CACHE_ROOT": f"{launch.cache_dir}/vllm",
            "TORCHINDUCTOR_CACHE_DIR": f"{launch.cache_dir}/inductor",
            "VLLM_NO_USAGE_STATS": "1",
            "HF_HUB_OFFLINE": "1",
            # These two keep the ports that its processes open for each other on loopback.
            "VLLM_HOST_IP": "127.0.0.1",
            "GLOO_SOCKET_IFNAME": "lo",
        }

    def cache_state(self, labels: Mapping[str, str]) -> CacheState:
        blocks, size = labels.get("num_gpu_blocks", ""), labels.get("block_size", "")
        return CacheState(
            tokens=int(blocks) * int(size) if blocks.isdigit() and size.isdigit() else None,
            prefix_cache={"True": True, "False": False}.get(labels.get("enable_prefix_caching", "")),
        )
