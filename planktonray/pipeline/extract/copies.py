"""Reading the first copy of a bin that is whole."""

from planktonray.errors import UnreadableError
from planktonray.pipeline.extract.shards import BinJob, StoredBin, reject_for
from planktonray.pipeline.request import CONFIRM_ADVICE
from planktonray.records import Reject
from planktonray.sources.ifcb.bins import Bin, BinFiles, file_sizes, read_bin
from planktonray.sources.listing import FoundBin
from planktonray.sources.locations import Reader
from planktonray.sources.web.client import is_web


def read_whole_copy(job: BinJob, reader: Reader) -> tuple[tuple[FoundBin, Bin] | None, list[Reject]]:
    """Also what was wrong with the copies before it. With no whole copy, that is the bin's failure."""
    faults: list[tuple[FoundBin, Exception]] = []
    for copy in job.copies:
        try:
            content = read_bin(copy.files, reader)
            if not job.accept_shorter and (shortfall := _shortfall(job.stored, copy.files, content)):
                raise UnreadableError(f"{shortfall}. {CONFIRM_ADVICE}")
        except (UnreadableError, OSError) as error:
            faults.append((copy, error))
        else:
            return (copy, content), [_passed_over(*fault) for fault in faults]
    lasting = all(isinstance(error, UnreadableError | FileNotFoundError) for _, error in faults[1:])
    lasting &= not is_web(job.files.roi)  # where no stamp would show that it has been mended
    first = faults[0][1]
    return None, [reject_for(job, str(first), lasting and isinstance(first, UnreadableError))]


def _passed_over(copy: FoundBin, error: Exception) -> Reject:
    files, reason = (
        copy.files,
        f"another copy of the bin is read, since {str(error).removesuffix(f'. {CONFIRM_ADVICE}')}",
    )
    return Reject(files.roi, "copy", reason, False, files.id.text, origin=copy.origin, stamp=files.stamp)


def _shortfall(stored: StoredBin | None, files: BinFiles, content: Bin) -> str | None:
    if not stored or stored.status == "failed":
        return content.shortfall
    # The stored images were accepted once, whatever their header says.
    return _lost_since(stored, files, content) or (None if content.digest == stored.digest else content.shortfall)


def _lost_since(stored: StoredBin, files: BinFiles, content: Bin) -> str | None:
    """What a file that has shrunk no longer says."""
    was, now, volume = file_sizes(stored.stamp or ""), file_sizes(files.stamp), content.volume
    shrunk = {kind for kind, size in now.items() if size < was.get(kind, 0)}
    if files.adc.endswith(".mod") != stored.adc_source.endswith(".mod"):
        shrunk.discard("adc")
    if not content.is_counted:
        if len(content.images) < stored.images and (shrunk - {"hdr"} or not was):
            return f"it is cut: it has {len(content.images):,} of the {stored.images:,} images that it had"
        if "adc" in shrunk and (volume.ml_adc or 0) < 0.98 * (stored.ml_adc or 0):
            return "the .adc file is cut: it ends earlier than it did"
    lost_clocks = stored.ml_header is not None and volume.ml_header is None
    lost_factor = volume.fast_factor == 1 and stored.fast_factor not in (None, 1)
    lost_beads = stored.status == "skipped" and not content.header.is_bead_run
    if "hdr" in shrunk and (lost_clocks or lost_factor or lost_beads):
        return "the .hdr file is cut: it no longer describes the run as it did"
    return None
