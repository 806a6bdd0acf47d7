import pytest
from hypothesis import settings
from support.lab import Lab, wait_for

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=200)
settings.load_profile("seeded")


@pytest.fixture
def lab(tmp_path):
    made = Lab(tmp_path)
    yield made
    if hasattr(made, "playbook"):  # a failed test must not leave its cores locked for the next
        made.playbook.kill()
        wait_for(
            lambda: (
                not made.processes() or made.run("teardown", cpubench_run_id=made.current["cpubench_run_id"]).code == 0
            )
        )
