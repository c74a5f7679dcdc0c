"""The store's banks: finding one, loading it, and making it current."""

from planktonray.detectors.bank import Bank
from planktonray.detectors.embedding_space import EmbeddingSpace
from planktonray.errors import InputError
from planktonray.log import log
from planktonray.pipeline.labels.resolve import labelled_bins, labelled_catalogues
from planktonray.pipeline.labels.sampling import pixels_digest
from planktonray.pipeline.rejects import read_rejects
from planktonray.store import settled
from planktonray.store.manifest import Manifest
from planktonray.store.settled import digest_of
from planktonray.store.sql.database import connect
from planktonray.store.storage import Store
from planktonray.store.writer import Writer

FROM_SCORES = ("scores", "counts", "compositions", "mismatches", "day_summaries")


def find_bank(manifest: Manifest, name: str | None) -> str:
    if not manifest.banks or not (name or manifest.current_bank):
        raise InputError("The store has no bank yet. `planktonray train` fits one.")
    if (name or manifest.current_bank) not in manifest.banks:
        raise InputError(f"There is no bank named {name}. The banks are: {', '.join(manifest.banks)}.")
    return str(name or manifest.current_bank)


def load_bank(store: Store, manifest: Manifest, name: str) -> Bank:
    if not (files := manifest.select("banks", name)):
        raise InputError(f"The file of {name} is lost. `planktonray run` fits it again while it is current.")
    return Bank.from_bytes(store.read_blob(files[0]))


def load_space(store: Store, manifest: Manifest, name: str) -> EmbeddingSpace:
    space = load_bank(store, manifest, name).space
    assert space, "every stored bank has one"
    return space


def make_current(writer: Writer, name: str, rejected: str | None = None) -> None:
    """`run` keeps it until the labels change, and never goes back to the `rejected` bank by itself."""
    others = {*writer.manifest.rejected_banks, *filter(None, [rejected])} - {name}
    if writer.manifest.current_bank != name and writer.manifest.select("scores", writer.manifest.current_bank or ""):
        _drop_superseded_scores(writer, {name, writer.manifest.current_bank})
    writer.update(current_bank=name, rejected_banks=tuple(sorted(others)))
    writer.settle(settled.TRAINING, _label_files(writer))
    writer.settle(settled.CHOICE, _label_content(writer))


def _drop_superseded_scores(writer: Writer, spared: set[str | None]) -> None:
    """The banks themselves stay, and can score again."""
    manifest = writer.manifest
    scored = {file.owner for file in manifest.select("scores")} - spared
    # Where a vector file is lost, scores cannot be made again.
    parts = {file.part for file in manifest.select("features")}
    for name in sorted(name for name in scored if not manifest.banks[name].keeps_scores):
        if manifest.select("banks", name) and all(file.part in parts for file in manifest.select("scores", name)):
            writer.swap([file for file in manifest.only(*FROM_SCORES).files if file.owner == name], [])
            writer.update(settled=settled.without_bank(writer.manifest, name))
            log.info(f"Dropped the scores of {name}. `planktonray score --bank {name}` makes them again.")


def labels_changed_since_choice(writer: Writer) -> bool:
    """Whether they would teach something else than when the current bank was chosen. Touching a file does not."""
    if settled.is_settled(writer.manifest, settled.TRAINING, files := _label_files(writer)):
        return False
    if same := settled.is_settled(writer.manifest, settled.CHOICE, _label_content(writer)):
        writer.settle(settled.TRAINING, files)
    return not same


def note_labels_of_choice(writer: Writer) -> None:
    """Earlier formats recorded only the files, so this must come before any of those is rewritten."""
    manifest = writer.manifest
    unrecorded = manifest.current_bank and not settled.has_finished(manifest, settled.CHOICE)
    if unrecorded and settled.is_settled(manifest, settled.TRAINING, _label_files(writer)):
        writer.settle(settled.CHOICE, _label_content(writer))


def _label_files(writer: Writer) -> str:
    """A quick digest that changes whenever `_label_content` may have."""
    manifest = writer.manifest
    return digest_of(
        sorted(file.path for file in labelled_catalogues(manifest)),
        labelled_bins(writer.store, manifest),
        [file.path for file in manifest.select("labels")],
        sorted(manifest.options.get("label_map", {}).items()),
        *sorted(reject.source for reject in read_rejects(writer) if reject.kind == "image"),
    )


def _label_content(writer: Writer) -> str:
    """Of the labels that banks learn from, the pixels behind them, and the label map."""
    with connect(writer.store) as db:
        db.define_stored(writer.manifest, "labels", "rejects")
        readable = "image_id NOT IN (SELECT image_id FROM rejects WHERE kind = 'image')"
        digest = pixels_digest(db, writer.manifest, f"(FROM labels WHERE split <> 'test' AND {readable})")
    return digest_of(digest, sorted(writer.manifest.options.get("label_map", {}).items()))
