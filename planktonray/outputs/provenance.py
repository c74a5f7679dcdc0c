"""How the numbers were made and how good they are: the methods in words, and the latest evaluations."""

from importlib.metadata import version

from planktonray.features.recipes import members, parse_spec
from planktonray.records import Row
from planktonray.store.manifest import Manifest
from planktonray.store.sql.database import Database
from planktonray.store.sql.views import define_views


def methods_text(db: Database, manifest: Manifest) -> str:
    bank, grouping = manifest.banks.get(manifest.current_bank or ""), manifest.groupings.get("")
    used = bank.feature_set if bank else grouping.feature_set if grouping else ""
    sets = " and ".join(_features_text(manifest, name) for name in members(used) if name)
    parts = [
        f"Images were processed with planktonray {version('planktonray')}"
        + (f" and described by {sets}." if sets else ".")
    ]
    if not bank:
        return " ".join([*parts, "No classifier was used. Groups come from clustering, without labels."])
    define_views(db, manifest, "labels")
    (labels,) = db.rows("SELECT count(*) AS every, count(*) FILTER (by_group) AS by_group FROM labels")
    settings = bank.settings
    threshold = (
        "where sensitivity equals specificity"
        if settings.get("balanced")
        else f"to accept {settings.get('accept', 0):.0%} of known images"
    )
    parts += [
        f"They were classified by {manifest.current_bank}, {settings['detector']} detectors for {len(bank.classes)} "
        f"classes, trained on {bank.created[:10]} with {', '.join(f'{k} {v}' for k, v in bank.versions.items())}.",
        f"The store holds {labels['every']:,} labels, {labels['by_group']:,} of them made by naming groups.",
        f"Thresholds were set on validation images {threshold}. What every detector rejects is an anomaly.",
        "Classes were adjusted to each day's composition by expectation maximisation." if bank.method > 1 else "",
        "A verdict on an image replaces its prediction. Concentrations are summed images over summed volume analysed.",
    ]
    if scales := sorted({one["px_per_um"] for one in manifest.options.get("scales", [])}):
        parts.append(
            f"Biovolume follows Moberg and Sosik (2012), at {' and '.join(f'{one:g}' for one in scales)} pixels per "
            "micrometre, and carbon follows Menden-Deuer and Lessard (2000)."
        )
    return " ".join(filter(None, parts))


def _features_text(manifest: Manifest, name: str) -> str:
    entry = manifest.feature_sets[name]
    model = parse_spec(entry.tuning["base"] if entry.tuning else name).model
    facts: list[object] = [model, entry.weights and f"weights from {entry.weights.rpartition('/')[2]}"]
    facts += [entry.tuning and f"tuned on {entry.tuning['images']:,} images", f"fingerprint {entry.fingerprint[:16]}"]
    return f"the feature set {name} ({', '.join(str(fact) for fact in facts if fact)})"


def quality(db: Database, manifest: Manifest) -> Row:
    """The latest evaluation by class and across years. Each row says whether it `is_current`."""
    bank = manifest.banks.get(manifest.current_bank or "")
    define_views(db, manifest, "evaluations")
    given = {
        "name": manifest.current_bank or "",
        "features": bank.feature_set if bank else "",
        "detector": bank.settings["detector"] if bank else "",
        "created": bank.created if bank else "9999-01-01",
    }
    conditions = {"per_class": "test_year IS NULL", "across_years": "test_year IS NOT NULL AND class IS NULL"}
    return {
        name: db.rows(
            f"""SELECT *, coalesce(bank = $name, feature_set = $features AND detector = $detector
                                                 AND time >= $created::TIMESTAMP) AS is_current
                FROM evaluations WHERE split = 'test' AND {condition}
                QUALIFY rank() OVER (ORDER BY is_current DESC, time DESC) = 1
                ORDER BY length(train_years), train_years, test_year, class NULLS LAST""",
            **given,
        )
        for name, condition in conditions.items()
    }


def unscored(manifest: Manifest) -> int:
    """About how many archive images the current bank has yet to score."""
    if not (bank := manifest.banks.get(manifest.current_bank or "")) or not manifest.select("features"):
        return 0
    done = {file.part for file in manifest.select("scores", manifest.current_bank)}
    vectors = manifest.select("features", manifest.leader(bank.feature_set))
    return sum(file.rows for file in vectors if file.part and file.part not in done)
