import pytest
import rectangles


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    return rectangles.write(tmp_path_factory.mktemp("rectangles"), rectangles.scenes(40))
