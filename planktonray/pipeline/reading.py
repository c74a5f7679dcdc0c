"""Reading a shard's images, each with its row of facts."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from itertools import groupby
from typing import Any

from planktonray.errors import UnreadableError
from planktonray.pipeline.shards import BinJob, ImageJob, Receipt
from planktonray.records import Pixels, Reject
from planktonray.sources import images
from planktonray.sources.bins import Bin, BinFiles, read_bin, read_rois
from planktonray.sources.ids import roi_id
from planktonray.sources.locations import Reader

Row = dict[str, Any]


def bin_row(files: BinFiles, status: str, reason: str | None) -> Row:
    return {
        "bin_id": files.id.text,
        "time": files.id.time,
        "year": files.id.time.year,
        "instrument": files.id.instrument,
        "images": 0,
        "status": status,
        "reason": reason,
        "source": files.roi,
        "hdr_source": files.hdr,
        "adc_source": files.adc,
        "stamp": files.stamp,
        "feature_sets": [],
    }


def reject_for(job: BinJob | ImageJob, reason: str, lasting: bool) -> Reject:
    """A lasting fault is not tried again until the file changes. Any other is tried on every run."""
    if isinstance(job, BinJob):
        stamp = job.files.stamp if lasting else None
        return Reject(job.files.roi, "bin", reason, bin_id=job.files.id.text, origin=job.origin, stamp=stamp)
    facts = job.facts
    stamp = facts["digest"] if lasting else None
    return Reject(facts["source"], "image", reason, image_id=facts["image_id"], origin=facts["origin"], stamp=stamp)


def read_whole_bin(job: BinJob, reader: Reader, receipt: Receipt) -> Bin | None:
    """Record the bin's outcome in the receipt. Returns the bin if it has images to store."""
    try:
        content = read_bin(job.files, reader)
    except (UnreadableError, OSError) as error:
        receipt.rejects.append(reject_for(job, str(error), isinstance(error, UnreadableError)))
        return None
    if content.header.is_bead_run:
        receipt.bins.append(bin_row(job.files, "skipped", "its header marks a bead run"))
        return None
    status, reason = ("done", "; ".join(content.warnings) or None) if content.images else ("empty", "it holds no image")
    receipt.bins.append(
        bin_row(job.files, status, reason)
        | asdict(content.volume)
        | {
            "images": len(content.images),
            "digest": content.digest,
            "brightness": content.brightness,
            "y_spread": content.y_spread,
            "settings": json.dumps(content.header.settings),
        }
    )
    receipt.rejects += [
        Reject(job.files.adc, "line", warning, False, job.files.id.text, origin=job.origin)
        for warning in content.warnings
    ]
    return content if content.images else None


def bin_columns(files: BinFiles, content: Bin) -> tuple[Row, Row]:
    """The columns that differ between a bin's images, and the values that they share."""
    bin_id = files.id
    own = {
        "image_id": [roi_id(bin_id.text, number) for number in content.images],
        "roi": list(content.images),
    }
    shared = {
        "bin_id": bin_id.text,
        "time": bin_id.time,
        "year": bin_id.time.year,
        "instrument": bin_id.instrument,
    }
    return own, shared | {"source": files.roi, "archive": True, "digest": None}


def read_images(jobs: Iterable[ImageJob], reader: Reader) -> Iterator[tuple[ImageJob, Pixels | Exception]]:
    """Each image's pixels, or why there are none. Give jobs in order of bin, so that each bin is opened once."""
    for raw, together in groupby(jobs, lambda job: job.raw):
        group = list(together)
        held: dict[int, Pixels] = {}
        fault: Exception = UnreadableError("its bin no longer holds it")
        try:
            held = read_rois(raw, [job.facts["roi"] for job in group], reader) if raw else {}
        except (UnreadableError, OSError) as error:
            fault = error
        for job in group:
            if job.facts["roi"] in held:
                yield job, held[job.facts["roi"]]
            elif raw and job.facts["source"] == raw.roi:  # no exported file can stand in
                yield job, fault
            else:
                try:
                    yield job, images.decode_image(reader.read(job.facts["source"], images.MAX_BYTES))
                except (UnreadableError, OSError) as error:
                    yield job, error
