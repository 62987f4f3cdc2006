from contextlib import ExitStack

import pytest

from airflow_sm_torch.testing.files import make_tree
from tests.backends.conftest import local_engine, sagemaker, task_log  # noqa: F401
from tests.support.clusters.daemons import UnavailableError, program
from tests.support.images import ImageRegistry


@pytest.fixture
def start_registry(tmp_path, monkeypatch):
    """The product finds crane and Buildah, and none of the developer's log-ins."""
    with ExitStack() as stack:

        def start(**settings):
            try:
                registry = stack.enter_context(ImageRegistry(tmp_path / "registry", **settings))
            except UnavailableError as error:
                pytest.skip(f"There is no registry: {error}.")
            variables = {
                "AIRFLOW__SM_TORCH__CRANE": program("crane"),
                "AIRFLOW__SM_TORCH__IMAGE_BUILDER": program("buildah"),
                "HOME": str(tmp_path),
                "DOCKER_CONFIG": str(make_tree(tmp_path / "docker", {"config.json": "{}"})),
                **registry.buildah_settings,
            }
            for name, value in variables.items():
                monkeypatch.setenv(name, value)
            return registry

        yield start


@pytest.fixture
def registry(start_registry):
    return start_registry()
