"""The optional packages that pretrained encoders need."""

from importlib.util import find_spec

from emjax.errors import InputError

PACKAGES = ("cachetools", "diskcache", "huggingface_hub", "tokenizers")


def require_extra() -> None:
    if missing := [name for name in PACKAGES if find_spec(name) is None]:
        raise InputError(f"a pretrained encoder needs {', '.join(missing)}: pip install 'emjax[pretrained]'")
