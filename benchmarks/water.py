"""Answers on real water, through the commands: python -m benchmarks.water WORK_FOLDER [PART[:SEED[:FEWEST]]]...

The parts are `foreign`, `moved`, `counts`, `audits` and `top1`. Seeds up to 10 are for choosing settings, and
figures are reported on others. A repeat reuses what WORK_FOLDER holds.
"""

import re
import shutil
import sys
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
from scipy.stats import binomtest

import planktonray
from benchmarks.common import DATA, show
from benchmarks.days import DAY_IMAGES, SITES, write_archive
from benchmarks.planktonset import pictures, write_labelled_set
from benchmarks.releases import releases
from planktonray.synthetic.raw import write_bin

RARE = 0.003
ACCEPTED = "SELECT sum(images) FILTER (class <> 'anomaly') / sum(images) AS share FROM counts"


def accepted(release, store, where="true"):
    return release.rows(store, f"{ACCEPTED} WHERE {where}")[0]["share"] or 0.0


def as_bin(folder, chosen):
    """Under new ids, so that no image is known by its label."""
    if not folder.exists():
        write_bin(folder, np.datetime64("2024-01-01T12").item(), [one.pixels for one in chosen])
    return folder


def foreign(work):
    """Labels on another site's water, and on images like their own."""
    rows = []
    for name, where in (("whoi-gallery", "bin_id = 'D20220101T221311_IFCB114'"), ("planktonset22", "true")):
        for release in releases(work):
            release.run("run", name, DATA / "ifcb-bins", "--labels", DATA / f"{name}.zip")
        rows.append([name, "real bins", *(accepted(release, name, where) for release in releases(work))])
    for name in ("whoi-gallery", "planktonset22", "chaetoceros"):
        quarters = [[], [], [], []]
        for one in pictures(name):
            quarters[int(4 * one.lot("held"))].append(one)
        shares = [
            transfer(
                work, f"own-{name}-{number}", [one for other in quarters if other is not held for one in other], held
            )
            for number, held in enumerate(quarters)
        ]
        rows.append([name, "each quarter of its images", *np.mean(shares, 0).tolist()])
    show("Share accepted", ["labels", "water", "1ec8b4b", "now"], rows, ".3f")


def transfer(work, name, labels, water):
    counts = Counter(one.label for one in labels)
    labels = write_labelled_set(work / name / "labels.zip", labels)
    archive = as_bin(work / name / "archive", [one for one in water if counts[one.label] >= 10])
    for release in releases(work):
        release.run("run", name, archive, "--labels", labels)
    return [accepted(release, name) for release in releases(work)]


def moved(work):
    """The same taxa from another year or instrument."""
    rows, usable = [], [one for one in pictures("chaetoceros") if re.search(r"D20\d\d.*IFCB\d", one.name)]
    for mark in ("D2024", "D2025", "IFCB202", "IFCB203", "IFCB176"):
        water, labels = ([one for one in usable if (mark in one.name) == flag] for flag in (True, False))
        rows.append([mark.removeprefix("D"), *transfer(work, f"moved-{mark}", labels, water)])
    show("chaetoceros: share accepted, with labels from all the rest", ["water", "1ec8b4b", "now"], rows, ".3f")


def simulated(work, seed, fewest=80, days=12):
    archive = write_archive(folder := work / f"days-{seed}", seed, days, fewest)
    for release in releases(work):
        release.run("run", folder.name, folder / "archive", "--labels", folder / "labels.zip")
    return archive


def counts(work, seed=11, fewest=80):
    archive, rows = simulated(work, seed, fewest), []
    for site, unlabelled in SITES.items():
        for release in releases(work):
            rows.append([unlabelled, release.name, *count_errors(release, f"days-{seed}", site, archive)])
        rows[-2].append(None)
        rows[-1].append(rows[-1][2] / rows[-2][2])
    header = ["unlabelled", "release", "Bray-Curtis", "rare overcounted", "new class recall kept", "error ratio"]
    show(f"Uneven days, seed {seed}, labelled classes of {fewest} images or more", header, rows, ".3f")


def count_errors(release, store, site, archive):
    final = "class" if release.name == "now" else "if(is_anomaly, 'anomaly', nearest_class)"
    scored = release.rows(
        store,
        f"""SELECT image_id, time::DATE::VARCHAR AS day, {final} AS final, is_anomaly, nearest_class
            FROM scores WHERE instrument = '{site}'""",
    )
    true, counted, found = defaultdict(Counter), defaultdict(Counter), Counter()
    for row in scored:
        true[row["day"]][label := archive.truth[row["image_id"]]] += 1
        if label == archive.blooms[site, row["day"]]:
            found.update(final=row["final"] == label, plain=row["nearest_class"] == label and not row["is_anomaly"])
    for row in release.rows(
        store, f"SELECT day::VARCHAR AS day, class, images FROM populations WHERE instrument = '{site}'"
    ):
        counted[row["day"]][row["class"]] = row["images"]
    real, told = (np.array([[one[day][name] for name in archive.labelled] for day in true]) for one in (true, counted))
    rare = real < RARE * DAY_IMAGES
    bray_curtis = np.abs(real - told).sum(1) / (real + told).sum(1)
    return float(bray_curtis.mean()), float(told[rare].sum() / real[rare].sum()), found["final"] / found["plain"]


def audits(work, seed=12, fewest=40, repeats=200, size=500):
    """Of four days with unlabelled classes. All are drawn before any verdict, so each sees the same archive."""
    archive, (_, now) = simulated(work, seed, fewest), releases(work)
    shutil.rmtree(store := work / "audited", ignore_errors=True)
    shutil.copytree(now.store(f"days-{seed}"), store)
    period = {"site": "IFCB2", "since": "2024-01-01", "until": "2024-01-04"}
    drawn = pa.concat_tables(planktonray.audit(store, **period, size=size, seed=number) for number in range(repeats))
    ids = drawn["image_id"].unique().to_pylist()
    pyarrow.csv.write_csv(pa.table({"image_id": ids, "label": [archive.truth[one] for one in ids]}), work / "truth.csv")
    planktonray.label(store, work / "truth.csv")

    true = Counter(label for one, label in archive.truth.items() if "IFCB002" in one and one < "D20240105")
    total, random, groups = true.total(), np.random.default_rng(seed), defaultdict(list)
    intervals = [binomtest(found, size).proportion_ci(method="wilson") for found in range(size + 1)]
    for row in planktonray.sql(store, "FROM abundances").to_pylist():
        if row["class"] in archive.labelled:
            real = true[row["class"]]
            low, high = intervals[random.hypergeometric(real, total - real, size)]
            covered, width = row["images_low"] <= real <= row["images_high"], row["images_high"] - row["images_low"]
            for group in ("all", "rare" if real < RARE * total else "common"):
                groups[group].append([covered, width, (high - low) * total, row["images"], real])
    rows = []
    for group, found in groups.items():
        covered, width, plain, estimated, real = np.mean(found, 0).tolist()
        rows.append([group, len(found) // repeats, covered, width, plain, estimated / real])
    header = ["classes", "number", "covered", "width, images", "plain count's width", "estimate / truth"]
    show(f"{repeats} audits of {size} among {total:,} images, seed {seed}", header, rows)


def top1(work):
    """Of all classes at their own frequencies. A test image of a class too small to train counts as wrong."""
    labels = write_labelled_set(work / "top1/labels.zip", [one for one in pictures() if not one.is_test])
    tenth, rows = [one for one in pictures() if one.is_test], []
    for release in releases(work):
        release.run("run", "top1", as_bin(work / "top1/archive", tenth), "--labels", labels)
        rows.append([release.name, *top1_shares(release.store("top1"), tenth)])
    show(
        f"A random tenth of planktonset99, {len(tenth):,} images", ["release", "top-1", "top-1, adjusted"], rows, ".3f"
    )


def top1_shares(store, tenth):
    """Of the nearest class; and of the final class, where an anomaly keeps its nearest one."""
    query = "SELECT nearest_class, if(class = 'anomaly', nearest_class, class) AS final FROM scores ORDER BY image_id"
    found = planktonray.sql(store, query)
    return [float(np.mean(column.to_numpy() == np.array([one.label for one in tenth]))) for column in found.columns]


if __name__ == "__main__":
    for given in sys.argv[2:] or ("foreign", "moved", "counts:11", "counts:12:40", "audits", "top1"):
        part, *seeds = given.split(":")
        globals()[part](Path(sys.argv[1]).resolve(), *map(int, seeds))
