import pytest
from ansible_collections.cpubench.llm.plugins.module_utils.errors import Refusal
from ansible_collections.cpubench.llm.plugins.plugin_utils.engines import ENGINES
from ansible_collections.cpubench.llm.plugins.plugin_utils.planning import installs
from ansible_collections.cpubench.llm.plugins.plugin_utils.planning.plan import starts
from ansible_collections.cpubench.llm.plugins.plugin_utils.planning.units import Units
from support.machines import machine, plan_of, probed

ENGINE = ENGINES["llama_cpp"]
PARTS = tuple(f"Q8_0/m-8b-q8_0-0000{part}-of-00002.gguf" for part in (1, 2))
FILES = dict.fromkeys(
    (*PARTS, "m-8b.Q4_K_M.gguf", "m-8b.IQ4_XS.gguf", "m-8b-f16.gguf", "mmproj-f16.gguf", "README.md"), 5
)


def one(**given):
    return plan_of({"a": probed("a", machine(nodes=2), **{"engine": "llama_cpp", "model": "org/gguf:Q8_0", **given})})


@pytest.mark.parametrize(
    ("selector", "files", "quantised"),
    [("q8_0", PARTS, True), ("Q4_K_M", ("m-8b.Q4_K_M.gguf",), True), ("m-8b-f16.gguf", ("m-8b-f16.gguf",), False)],
)
def test_a_selector_chooses_one_set_of_files(selector, files, quantised):
    weights = ENGINE.weights(FILES, {}, selector, "bfloat16")
    assert (weights.files, weights.quantised, weights.size_bytes) == (files, quantised, 5 * len(files))


def test_without_a_selector_several_files_are_ambiguous():
    with pytest.raises(Refusal, match="one of Q8_0, F16, IQ4_XS, Q4_K_M"):
        ENGINE.weights(FILES, {}, None, "bfloat16")


def test_it_gets_a_replica_for_each_node_and_a_start_for_each_level():
    run = one(concurrency="2,8", repeats=1)
    plan = run.hosts["a"]
    [deployment] = plan.deployments
    assert (deployment.placement.layout, starts(plan.points), deployment.tokenizer.name) == ("replicas", 2, "org/model")
    command = str(Units(run, plan, deployment).servers()[0])
    assert "--threads 7 --cpu-mask 0xfe0000 --cpu-strict 1 --parallel 4 --ctx-size 4608 --cache-ram 0" in command
    [model] = installs.for_role([plan], "b.zip")["a"]["models"]
    assert (model["repo"], model["files"]) == ("org/gguf", ["m-Q8_0.gguf"]) and ":" not in model["dest"]


def test_two_engines_sweep_with_their_own_settings():
    own = {"llama_cpp": {"server_args": "--ubatch-size 64"}}
    plan = one(
        engine="vllm,llama_cpp", model="org/model,org/gguf:Q4_0", server_args="--enforce-eager", per_engine=own
    ).hosts["a"]
    assert [each.settings.server_args for each in plan.deployments] == [["--enforce-eager"], ["--ubatch-size", "64"]]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"tensor_parallel": 2}, "no tensor parallelism"),
        ({"model": "org/model"}, "llama_cpp reads *.gguf"),
        ({"model": "org/gguf"}, "must end in a colon and one of Q4_0, Q8_0"),
        ({"engine": "vllm,llama_cpp"}, "has weights for vllm"),
        ({"concurrency": 600}, "at most 256 requests"),
        ({"server_args": "-np 4"}, "which the plan sets"),
    ],
)
def test_refusals(given, message):
    assert message in " ".join(one(**given).problems["a"])


def test_a_build_that_lacks_the_cpus_instructions_is_called_out():
    facts = ENGINE.facts({"warm_up": ""}, "system_info: n_threads = 1 / 2 | CPU : SSE3 = 1 | AVX2 = 1 | OPENMP = 1 |")
    assert not ENGINE.remarks(facts, ["avx2"])
    assert "does not use the CPU's AVX512, AMX_INT8" in ENGINE.remarks(facts, ["avx2", "avx512f", "amx_int8"])[0]
