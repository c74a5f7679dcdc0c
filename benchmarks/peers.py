"""One peer, with its best settings: python -m benchmarks.peers PEER[:MODEL] SOURCE...

It prints JSON: images a second on each source once it is warm, reading and resizing included, and
its set-up time.
"""

import json
import os
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, islice

import numpy as np
import psutil
import torch
from PIL import Image

import planktonray
from benchmarks.common import DATA
from planktonray.features.device import fast_dtype
from planktonray.features.recipes import RECIPES
from planktonray.features.vit.backbone import load_timm
from planktonray.int8_products import quiet_onnxruntime
from planktonray.sources.files.images import MAX_BYTES, decode_image
from planktonray.sources.ifcb.bins import read_bin
from planktonray.sources.listing import FoundBin, list_source
from planktonray.sources.locations import Reader

CORES = len(os.sched_getaffinity(0))
MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
SECONDS = 5
MODELS = {
    "dino": (RECIPES["compact"].default_model, 224),
    "resnet18": ("resnet18.a1_in1k", 180),
    "resnet50": ("resnet50.a1_in1k", 224),
}
NAME, SIDE = MODELS["dino"]


def choose_model(key):
    global NAME, SIDE
    NAME, SIDE = MODELS[key]


def images(source):
    with Reader() as reader:
        for item in cycle(list(list_source(str(source), ()))):
            if isinstance(item, FoundBin):
                yield from read_bin(item.files, reader).images.values()
            else:
                yield decode_image(reader.read(item.location, MAX_BYTES))


def prepare(batch):
    squashed = [
        Image.fromarray(image).resize((SIDE, SIDE), Image.Resampling.BILINEAR).convert("RGB") for image in batch
    ]
    return np.ascontiguousarray(((np.stack(squashed) / np.float32(255) - MEAN) / STD).transpose(0, 3, 1, 2))


def model():
    options = {"img_size": SIDE} if NAME.startswith("vit") else {}
    return load_timm(NAME, None, **options)


def exported():
    return torch.export.export(model(), (torch.zeros(2, 3, SIDE, SIDE),), dynamic_shapes=({0: torch.export.Dim.AUTO},))


def in_torch(dtype):
    module = model().to(dtype)

    @torch.inference_mode()
    def run(x):
        return module(torch.from_numpy(x).to(dtype)).float().numpy()

    return run


# Each peer yields its settings: a name, the batch size, how many calls run at once, and the function.
def timm_float32():
    run = in_torch(torch.float32)
    yield from ((f"batch {size}", size, 1, run) for size in (8, 32))


def timm_fast():
    run = in_torch(fast_dtype(torch.device("cpu")))
    yield from ((f"batch {size}", size, 1, run) for size in (8, 32))


def onnxruntime():
    ort = quiet_onnxruntime()
    with tempfile.TemporaryDirectory() as folder:
        torch.onnx.export(exported(), f=f"{folder}/m.onnx", verbose=False)
        for size, streams in ((1, CORES), (8, 1)):
            options = ort.SessionOptions()
            options.intra_op_num_threads = CORES // streams
            session = ort.InferenceSession(f"{folder}/m.onnx", options)
            yield (
                f"batch {size}, {streams} streams",
                size,
                streams,
                lambda x, s=session: s.run(None, {s.get_inputs()[0].name: x})[0],
            )


def openvino_int8():
    """Calibrated by NNCF on real ROIs."""

    def quantise(converted):
        import nncf

        sample = [prepare([image]) for image in islice(images(DATA / "ifcb-bins"), 0, 300, 5)]
        return nncf.quantize(converted, nncf.Dataset(sample), subset_size=len(sample))

    return openvino(quantise)


def openvino(change=lambda converted: converted):
    sys.modules["openvino_telemetry"] = None  # its import then fails, and OpenVINO uses a stub
    import openvino as ov

    converted = change(ov.convert_model(exported()))
    for size, streams in ((1, CORES), (4, CORES), (4, 1)):
        converted.reshape([size, 3, SIDE, SIDE])
        compiled = ov.Core().compile_model(converted, "CPU", {"NUM_STREAMS": streams, "INFERENCE_NUM_THREADS": CORES})
        local = threading.local()

        def run(x, compiled=compiled, local=local):
            if not hasattr(local, "request"):
                local.request = compiled.create_infer_request()
            return local.request.infer(x)[0]

        yield f"batch {size}, {streams} streams", size, streams * 2, run


def speed(source, size, streams, run, seconds):
    stream = images(source)
    with ThreadPoolExecutor(streams) as pool:

        def some(batches):
            return (
                len(
                    list(
                        pool.map(
                            lambda batch: run(prepare(batch)), [list(islice(stream, size)) for _ in range(batches)]
                        )
                    )
                )
                * size
            )

        some(streams)
        started, done = time.perf_counter(), 0
        while time.perf_counter() - started < seconds:
            done += some(max(1, 12 * streams // size))
    return done / (time.perf_counter() - started)


class Predictor:
    def __init__(self):
        self.run = in_torch(fast_dtype(torch.device("cpu")))

    def __call__(self, batch):
        shaped = [
            np.frombuffer(data, np.uint8).reshape(shape)
            for data, shape in zip(batch["pixels"], json.loads(f"[{','.join(batch['shape'])}]"), strict=True)
        ]
        return {"vector": self.run(prepare(shaped)), "at": np.full(len(shaped), time.time())}


def ray_data(sources):
    """The documented recipe: `map_batches` with a class, on a pool of actors."""
    rates = []
    with planktonray.session():
        import ray.data

        ray.data.DataContext.get_current().enable_progress_bars = False
        for source in sources:
            rows = [
                {"pixels": image.tobytes(), "shape": str(list(image.shape))} for image in islice(images(source), 256)
            ]
            dataset = ray.data.from_items(rows, override_num_blocks=32)
            pool = ray.data.ActorPoolStrategy(size=CORES)
            times = np.sort(
                [row["at"] for row in dataset.map_batches(Predictor, batch_size=8, compute=pool, num_cpus=1).take_all()]
            )
            rates.append((len(times) - 64) / (times[-1] - times[63]))  # once all actors are warm
    return {"settings": f"{CORES} actors, batch 8", "rates": rates, "setup": None}


def main(peer, *sources):
    peer, _, key = peer.partition(":")
    choose_model(key or "dino")
    if peer == "ray_data":
        return ray_data(sources)
    tried, setup = [], None
    for name, *setting in globals()[peer]():
        setup = setup or time.time() - psutil.Process().create_time()
        tried.append((speed(sources[0], *setting, SECONDS / 2), name, setting))
    _, name, setting = max(tried, key=lambda one: one[0])
    rates = [speed(source, *setting, SECONDS) for source in sources]
    return {"settings": name, "rates": rates, "setup": setup}


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))
