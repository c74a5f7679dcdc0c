"""Taking a tuned backbone from another store, so that one tuning serves many."""

from planktonray.errors import InputError
from planktonray.log import log
from planktonray.pipeline.feature_sets import publish_model
from planktonray.records import Row
from planktonray.store.sql.database import connect
from planktonray.store.storage import Store
from planktonray.store.writer import Writer


def borrow_backbone(writer: Writer, other: Store, name: str) -> Row:
    manifest = other.manifest()
    tuned = {
        key.lower(): key
        for key, entry in manifest.feature_sets.items()
        if entry.tuning and manifest.select("models", key)
    }
    if name.lower() not in tuned:
        raise InputError(f"{other.location} has no tuned set {name}. It has: {', '.join(tuned.values()) or 'none'}.")
    name = tuned[name.lower()]
    entry = manifest.feature_sets[name]
    here = next((known for key, known in writer.manifest.feature_sets.items() if key.lower() == name.lower()), None)
    if here and here.fingerprint != entry.fingerprint:
        raise InputError(f"This store has another feature set named {name}, and those never change.")
    if not here:
        with connect(other) as db:
            seen = db.table(
                f"""SELECT DISTINCT image_id, coalesce(m.digest, f.digest) AS digest
                    FROM {db.stored(manifest, "model_images", name)} m
                    LEFT JOIN {db.stored(manifest, "files")} f USING (image_id)""",
                "model_images",
            )
        model = writer.store.write_blob("models", name, other.read_blob(manifest.select("models", name)[0]))
        publish_model(writer, name, entry, model, seen)
        log.info(f"Copied {name} from {other.location}.")
    return {"name": name} | (entry.tuning or {})
