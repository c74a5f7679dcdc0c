"""The store's banks: finding one, loading it, and making it current."""

from planktonray.detectors.bank import Bank
from planktonray.detectors.embedding_space import EmbeddingSpace
from planktonray.errors import InputError
from planktonray.pipeline.labels.resolve import labelled_bins, labelled_catalogues
from planktonray.store import settled
from planktonray.store.manifest import Manifest
from planktonray.store.settled import digest_of
from planktonray.store.storage import Store
from planktonray.store.writer import Writer


def find_bank(manifest: Manifest, name: str | None) -> str:
    if not manifest.banks:
        raise InputError("The store has no bank yet. `planktonray train` fits one.")
    if (name or manifest.current_bank) not in manifest.banks:
        raise InputError(f"There is no bank named {name}. The banks are: {', '.join(manifest.banks)}.")
    return str(name or manifest.current_bank)


def load_bank(store: Store, manifest: Manifest, name: str) -> Bank:
    return Bank.from_bytes(store.read_blob(manifest.select("banks", name)[0]))


def load_space(store: Store, manifest: Manifest, name: str) -> EmbeddingSpace:
    space = load_bank(store, manifest, name).space
    assert space, "every stored bank has one"
    return space


def make_current(writer: Writer, name: str) -> None:
    writer.update(current_bank=name)
    writer.settle(settled.TRAINING, _labels_state(writer))


def labels_changed_since_choice(writer: Writer) -> bool:
    """Since the current bank was made current."""
    return not settled.is_settled(writer.manifest, settled.TRAINING, _labels_state(writer))


def _labels_state(writer: Writer) -> str:
    """Changes when the labels do, or the pixels behind them."""
    manifest = writer.manifest
    return digest_of(
        sorted(file.path for file in labelled_catalogues(manifest)),
        labelled_bins(writer.store, manifest),
        [file.path for file in manifest.select("labels")],
        sorted(manifest.options.get("label_map", {}).items()),
    )
