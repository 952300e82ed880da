"""Find the model that a name means, and pin it to exact weights, without importing torch."""

import hashlib
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

from weber_mi.core.errors import InputError
from weber_mi.core.parallel import in_threads

# The paper records no revision for Qwen.
ALIASES: dict[str, tuple[str, str | None]] = {
    "llama": ("meta-llama/Meta-Llama-3-8B-Instruct", "8afb486c1db24fe5011ec46dfbe5b5dccdb575c2"),
    "llama-base": ("meta-llama/Meta-Llama-3-8B", "8cde5ca8380496c9a6cc7ef3a8b46a0372a1d920"),
    "mistral": ("mistralai/Mistral-7B-Instruct-v0.3", "c170c708c41dac9275d15a8fff4eca08d52bab71"),
    "qwen": ("Qwen/Qwen2.5-7B-Instruct", None),
    "gpt2": ("openai-community/gpt2", None),
    "smollm2": ("HuggingFaceTB/SmolLM2-135M-Instruct", None),
}
MERGE_ADAPTER = (
    "Merge the adapter into its model first: "
    "`peft.AutoPeftModelForCausalLM.from_pretrained(adapter).merge_and_unload()` gives a model to "
    "wrap, or to save with save_pretrained beside its tokenizer."
)
_MODEL_FILES = (".safetensors", ".bin", ".json", ".jinja", ".model", ".txt", ".py")
_WEIGHTS = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
"""In the order in which transformers looks for them."""
_LFS_POINTER = b"version https://git-lfs"
_LABEL = re.compile(r"^.*(?=@[0-9a-f]{12}(,|$))")
_SECRETS = re.compile(r"\bhf_[A-Za-z0-9]{30,}|(?<=://)[^/\s]+(?=@)|(?<=\?)\S+=\S+")
"""A hub token, and an address's password or query, which may sign it."""


@dataclass(frozen=True)
class Source:
    """A hub id with its commit, or a folder with a digest of its files."""

    id: str
    revision: str
    local: bool

    @property
    def label(self) -> str:
        return Path(self.id).name

    @property
    def name(self) -> str:
        """What activations and directions record as their model."""
        return f"{self.label}@{self.revision[:12]}"


def resolve(model: str | Path, revision: str | None = None) -> Source:
    """Find the model that an alias, a hub id or a folder names, and pin its revision."""
    name = str(model)
    if name in ALIASES and not isinstance(model, Path):
        name, pinned = ALIASES[name]
        revision = revision or pinned
    elif (folder := Path(name).expanduser()).exists() or name.startswith((".", "/", "~")):
        if (folder / "adapter_config.json").is_file():
            raise InputError(f"{folder} holds an adapter, such as a LoRA. {MERGE_ADAPTER}")
        if not (folder / "config.json").is_file():
            raise InputError(
                f"{folder} is not a folder with a config.json. Give the folder that "
                "save_pretrained wrote for the model and its tokenizer."
            )
        if revision:
            raise InputError(f"{folder} is a folder, which has no revisions. Drop --revision.")
        return Source(str(folder.resolve()), _digest(folder), local=True)
    with explained_hub_errors(name, revision):
        config = hf_hub_download(name, "config.json", revision=revision)
    # The cache keeps each commit's files in a folder that is named after the commit.
    return Source(name, Path(config).parent.name, local=False)


def cached_weights(source: Source) -> list[str]:
    """Name the files of a hub model's weights, or of their index, that are already downloaded."""
    in_cache = partial(try_to_load_from_cache, source.id, revision=source.revision)
    return [name for name in _WEIGHTS if isinstance(in_cache(name), str)]


def fetch_weights(source: Source) -> None:
    """Download a hub model's weights. transformers would call gated or busy ones missing."""
    fetch = partial(hf_hub_download, source.id, revision=source.revision)
    for name in cached_weights(source) or _WEIGHTS:
        with suppress(errors.RemoteEntryNotFoundError):
            file = Path(fetch(name))
            if file.suffix == ".json":
                in_threads(fetch, sorted({*json.loads(file.read_bytes())["weight_map"].values()}))
            return


def same_weights(name: str, other: str) -> bool:
    """Whether two models' names differ at most in the folder or repository before their digest."""
    return _LABEL.sub("", name) == _LABEL.sub("", other)


@contextmanager
def explained_hub_errors(name: str, revision: str | None) -> Iterator[None]:
    """Turn the hub client's errors into advice, also where another error wraps them."""
    try:
        yield
    except Exception as error:
        chain: list[BaseException] = [error]
        while cause := chain[-1].__cause__:
            chain.append(cause)
        for kinds, advice in _advice(name, revision):
            if any(isinstance(link, kinds) for link in chain):
                # The client's own words may quote a request, with its token.
                raise InputError(without_secrets(advice)) from None
        raise


def lfs_pointers(source: Source) -> list[str]:
    """The names of a folder's files that git-lfs has yet to fetch."""
    if not source.local:
        return []
    files = (path for path in Path(source.id).iterdir() if path.is_file())
    small = (path for path in files if path.stat().st_size < 1024)
    return sorted(path.name for path in small if path.read_bytes().startswith(_LFS_POINTER))


def without_secrets(text: str) -> str:
    """A message with any token or password masked."""
    return _SECRETS.sub("***", text)


def _advice(name: str, revision: str | None) -> list[tuple[tuple[type[Exception], ...], str]]:
    """The remedy for each of the hub's errors, from the most specific cause to the least."""
    choices = f"Give an alias ({', '.join(ALIASES)}), a Hugging Face id or a folder."
    at = f" at the revision {revision!r}" if revision else ""
    other = " If you have another revision, name it with --revision." if revision else ""
    access = f"request access at https://huggingface.co/{name} and run `hf auth login`"
    return [
        ((errors.GatedRepoError,), f"{name} is a gated model. To use it, {access}."),
        (
            (errors.RevisionNotFoundError,),
            f"{name} has no revision {revision!r}. Give a branch, tag or commit with --revision.",
        ),
        (
            (errors.RepositoryNotFoundError, errors.HFValidationError),
            f"No model named {name!r} was found{at}. {choices} For a private one, run `hf auth "
            "login`.",
        ),
        (
            (errors.RemoteEntryNotFoundError,),
            f"{name}{at} lacks a file that a transformers model needs. {choices} Is it a LoRA? "
            + MERGE_ADAPTER,
        ),
        (
            (errors.HfHubHTTPError,),
            f"The hub did not serve {name!r}{at}. If it is a gated model, as Llama is, "
            f"{access}. If it is busy, try again later.",
        ),
        (
            (errors.LocalEntryNotFoundError, errors.OfflineModeIsEnabled),
            f"{name} is not downloaded{at}, and huggingface.co can't be reached. Connect to the "
            f"network (and unset HF_HUB_OFFLINE), or give a folder that holds the model.{other}",
        ),
        (
            # The client passes on a proxy's refusal, and a download that broke off after retries.
            (errors.HTTPError,),
            f"The request for {name} failed. Check the network, any proxy and HF_TOKEN, and try "
            "again.",
        ),
    ]


def _digest(folder: Path) -> str:
    def of_file(path: Path) -> bytes:
        with path.open("rb") as file:
            return path.name.encode() + hashlib.file_digest(file, "sha256").digest()

    paths = sorted(folder.iterdir(), key=lambda path: path.name)
    files = [path for path in paths if path.suffix in _MODEL_FILES and path.is_file()]
    return hashlib.sha256(b"".join(in_threads(of_file, files))).hexdigest()[:40]
