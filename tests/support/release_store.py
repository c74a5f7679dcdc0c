"""Write the small store that later releases must keep reading: python -m tests.support.release_store FOLDER ZIP

Run it once for each new store format. FOLDER's path is recorded in the store, so choose a neutral one.
"""

import json
import shutil
import sys
from pathlib import Path

import planktonray
from planktonray.outputs.results import to_json
from planktonray.store.sql.views import VIEWS
from tests.support.world import TINY, make_archive, make_labels, tiny_weights


def every_view(store):
    return {
        view: json.loads(to_json(planktonray.sql(store, f"FROM {view} ORDER BY ALL").to_pylist())) for view in VIEWS
    }


def main(folder, target):
    folder = Path(folder)
    store, bins = folder / "store", make_archive(folder / "archive", bins=4, images=4)
    make_labels(folder / "labels", each=12, names=("centric", "chain", "pennate"))
    (folder / "archive" / f"{bins[1]}.roi").write_bytes(b"cut")
    (folder / "watch.csv").write_text("class,per_ml\nchain,0.01")
    (folder / "labels.csv").write_text(f"image_id,label\n{bins[0]}_00002,chain")
    (folder / "metadata.csv").write_text(f"pid,ml_analyzed,site,cast\n{bins[2]},2.5,pier,1")
    (folder / "classes.csv").write_text("class,carbon_group\nchain,diatom")
    tiny = {"features": TINY, "weights": tiny_weights(folder / "tiny.safetensors")}
    with planktonray.session():
        planktonray.run(store, folder / "archive", labels=folder / "labels", watch=folder / "watch.csv", **tiny)
        planktonray.extract(store, biovolume=True)
        planktonray.set_scale(store, 3.4)
        planktonray.set_classes(store, folder / "classes.csv")
        planktonray.label(store, folder / "labels.csv")
        planktonray.metadata(store, folder / "metadata.csv")
        planktonray.evaluate(store)
        planktonray.tune(store, "tuned", epochs=10, **tiny)
        for options in ({"detector": "ocsvm"}, {"features": "tuned"}, {"features": f"tuned+{TINY}"}):
            planktonray.run(store, **options)
        planktonray.discover(store, groups=2)
        audited = planktonray.audit(store, site="IFCB900")["image_id"].to_pylist()
        (folder / "audit.csv").write_text("image_id,label" + "".join(f"\n{one},centric" for one in audited))
        planktonray.label(store, folder / "audit.csv")
        planktonray.answer_alerts(store, planktonray.alerts(store).episodes[0]["alert_id"], "acknowledged", "Seen.")
        planktonray.export(store, "h5", folder / "class scores")
        planktonray.import_predictions(store, folder / "class scores", "other")
        planktonray.optimize(store, grace_hours=0)
    (folder / "tiny.safetensors").unlink()
    (folder / "views.json").write_text(json.dumps(every_view(store)))
    shutil.make_archive(target.removesuffix(".zip"), "zip", folder)


if __name__ == "__main__":
    main(*sys.argv[1:])
