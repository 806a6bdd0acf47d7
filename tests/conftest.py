import pytest
from hypothesis import settings
from support.lab import Lab

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=200)
settings.load_profile("seeded")


@pytest.fixture
def lab(tmp_path):
    made = Lab(tmp_path)
    yield made
    made.clean_up()
