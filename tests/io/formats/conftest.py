import pytest
import samples
import tracker_samples

WRITERS = samples.WRITERS | tracker_samples.WRITERS


@pytest.fixture
def write_sample(tmp_path):
    def write_format(name):
        (tmp_path / name).mkdir()
        WRITERS[name](tmp_path / name)
        return tmp_path / name

    return write_format
