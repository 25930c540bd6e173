import pytest

from emjax.models.pretrained.transformer import Transformer
from tests.pretrained import tiny


@pytest.fixture(scope="session")
def bert(tmp_path_factory):
    return tiny.checkpoint(tmp_path_factory.mktemp("bert"))


@pytest.fixture
def computed(monkeypatch, tmp_path):
    """The texts that pass through a network, from an empty cache on."""
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: tmp_path / "cache")
    texts, compute = [], Transformer.compute
    monkeypatch.setattr(Transformer, "compute", lambda self, new: texts.extend(new) or compute(self, new))
    return texts
