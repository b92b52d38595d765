"""Finding a speaker model's checkpoint: on disk, on ModelScope or on Hugging Face."""

import hashlib
import http.client
import logging
import os
import shutil
import urllib.request
from pathlib import Path
from typing import NamedTuple

from earful.errors import SetupError
from earful.machine import cache_folder, written_whole
from earful.models.files import hub_errors
from earful.options import DEFAULT_SPEAKER_MODEL

log = logging.getLogger(__name__)


class _Published(NamedTuple):
    revision: str
    file: str
    sha256: str | None = None


DEFAULT_SHA256 = "92f29b94e6948786a26778c9e302525d185bb08c8b9f5252ed98776902840199"
_ON_MODELSCOPE = {
    DEFAULT_SPEAKER_MODEL: _Published("v1.0.0", "campplus_cn_en_common.pt", DEFAULT_SHA256),
    "iic/speech_campplus_sv_zh-cn_16k-common": _Published("v1.0.0", "campplus_cn_common.bin"),
    "iic/speech_campplus_sv_en_voxceleb_16k": _Published("v1.0.2", "campplus_voxceleb.bin"),
}
_PATTERNS = ("avg_model.pt", "embedding_model.ckpt", "*.pt", "*.bin", "*.pth", "*.safetensors")
"""The first two are what WeSpeaker's and 3D-Speaker's training leave among other checkpoints."""
_PATIENCE_SECONDS = 30


def find_checkpoint(name: str) -> Path:
    path = Path(name).expanduser().absolute()
    if path.exists():
        return _in_folder(path) if path.is_dir() else path
    if name in _ON_MODELSCOPE:
        return _from_modelscope(name, _ON_MODELSCOPE[name])
    if name.endswith(tuple(Path(pattern).suffix for pattern in _PATTERNS)):
        raise SetupError("there is no such file")
    if name.startswith(("iic/", "damo/")):
        raise SetupError(f"of ModelScope's models it downloads only {', '.join(_ON_MODELSCOPE)}")
    return _from_hugging_face(name)


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _in_folder(folder: Path) -> Path:
    for pattern in _PATTERNS:
        if len(found := sorted(folder.glob(pattern))) > 1:
            raise SetupError(f"it holds several checkpoints, such as {found[0].name} and {found[1].name}")
        if found:
            return found[0]
    raise SetupError("it holds no PyTorch checkpoint")


def _from_hugging_face(name: str) -> Path:
    from huggingface_hub import snapshot_download

    def snapshot(cached: bool) -> Path:
        with hub_errors():
            folder = snapshot_download(name, allow_patterns=[*_PATTERNS, "config.yaml"], local_files_only=cached)
        return _in_folder(Path(folder))

    try:
        return snapshot(cached=True)
    except SetupError:
        return snapshot(cached=False)


def _from_modelscope(name: str, published: _Published) -> Path:
    path = cache_folder() / "modelscope" / name / published.revision / published.file
    if path.is_file() and published.sha256 in (None, sha256_of(path)):
        return path
    hub = os.environ.get("MODELSCOPE_ENDPOINT", "").rstrip("/") or "https://modelscope.cn"
    address = f"{hub}/api/v1/models/{name}/repo?Revision={published.revision}&FilePath={published.file}"
    log.info("Downloading the speaker model, which is done once.")
    with written_whole(path) as arriving, arriving.open("wb") as file:
        try:
            with urllib.request.urlopen(address, timeout=_PATIENCE_SECONDS) as answer:
                shutil.copyfileobj(answer, file)
                if answer.length:
                    raise OSError("it was cut short")
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise SetupError(f"the download of {address} failed ({getattr(error, 'reason', error)})") from None
        file.flush()
        if published.sha256 not in (None, sha256_of(arriving)):
            raise SetupError(f"what came from {address} is not the published file: its SHA-256 differs")
    return path
