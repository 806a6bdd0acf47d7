"""tune.yml on real vLLM and on llama.cpp built for this CPU. The arguments are the users and the minutes, in pairs."""

import sys
import tempfile
from pathlib import Path

from support import gguf
from support.lab import DEMO, MODEL, Lab

TYPES = ("Q8_0", "Q5_1", "Q4_0")


def main(*arguments: str) -> None:
    lab = Lab(Path(tempfile.mkdtemp(prefix="cpubench-tuning-")))
    lab.variables |= {**DEMO, "cpubench_engine": "vllm,llama_cpp", "cpubench_window": "adaptive"}
    lab.variables["cpubench_model"] = [MODEL, *(f"{gguf.folder(*TYPES)}:{name}" for name in TYPES)]
    for users, minutes in zip(arguments[::2], arguments[1::2], strict=True):
        lab.start(
            "tune", cpubench_concurrency=users, cpubench_tune_budget_minutes=minutes, cpubench_run_id=f"users{users}"
        ).wait()
        print(lab.output[lab.output.rfind("Knob on") :].partition("\nReport")[0])
    print(f"The runs are in {lab.folder}.")


if __name__ == "__main__":
    main(*sys.argv[1:] or ("1", "20", "16", "25"))
