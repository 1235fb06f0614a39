"""What extraction.py times `histomark extract` against. Each runs in a process of its own.

    python extraction_baselines.py loop|lazyslide|plain|tuned JOB.json

The job names a slide, a saved encoder, the tile size, the device and histomark's features for that slide.
The last line printed is JSON with the number of tiles and, for an encoder alone, its own seconds.
"""

import json
import os
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import h5py
import numpy as np
import torch

CPU_TILES_ALONE = 192


def plain_network(job: SimpleNamespace) -> torch.nn.Module:
    import timm

    return timm.create_model(f"local-dir:{job.encoder}", pretrained=True).eval().to(job.device)


def stored_grid(job: SimpleNamespace) -> tuple[np.ndarray, int]:
    with h5py.File(job.features) as file:
        return file["coords"][:], int(file["coords"].attrs["patch_size_level0"])


class OneTileAtATime(torch.utils.data.Dataset):
    def __init__(self, job: SimpleNamespace, settings: dict) -> None:
        from torchvision import transforms

        self.path, self.slide, self.copies = job.slide, None, job.slides
        self.coords, self.size = stored_grid(job)
        normalise = transforms.Normalize(settings["mean"], settings["std"])
        self.prepare = transforms.Compose([transforms.Resize(job.tile_px), transforms.ToTensor(), normalise])

    def __len__(self) -> int:
        return len(self.coords) * self.copies

    def __getitem__(self, row: int) -> torch.Tensor:
        import openslide

        self.slide = self.slide or openslide.OpenSlide(self.path)
        region = self.slide.read_region(
            self.coords[row % len(self.coords)].tolist(), 0, (self.size, self.size)
        )
        return self.prepare(region.convert("RGB"))


def loop(job: SimpleNamespace) -> dict:
    """CLAM's and TRIDENT's way. It is given histomark's tiles, and so spared finding the tissue."""
    network, on_gpu = plain_network(job), job.device != "cpu"
    tiles = OneTileAtATime(job, network.pretrained_cfg)
    workers = min(16, os.cpu_count()) if on_gpu else 0
    loader = torch.utils.data.DataLoader(tiles, batch_size=64, num_workers=workers, pin_memory=on_gpu)
    with torch.inference_mode(), torch.autocast("cuda", enabled=on_gpu):
        features = torch.cat([network(batch.to(job.device)).float().cpu() for batch in loader])
    return {"tiles": len(features)}


def lazyslide(job: SimpleNamespace) -> dict:
    """LazySlide with its defaults, from opening the slide to features in memory."""
    import lazyslide as zs

    options = {"amp": True, "num_workers": min(16, os.cpu_count())} if job.device != "cpu" else {}
    options |= {"model_name": "net", "device": job.device, "return_features": True}
    tiles = 0
    for _ in range(job.slides):
        slide = zs.open_wsi(job.slide)
        zs.pp.find_tissues(slide)
        zs.pp.tile_tissues(slide, job.tile_px, mpp=job.mpp)
        tiles += len(zs.tl.feature_extraction(slide, f"local-dir:{job.encoder}", **options))
    return {"tiles": tiles}


def plain(job: SimpleNamespace) -> dict:
    """timm's network alone, at its best in plain torch: channels last, and on a CPU batches of 4."""
    on_gpu = job.device != "cpu"
    network = plain_network(job).to(memory_format=torch.channels_last)
    size, rounds = (256, 40) if on_gpu else (4, CPU_TILES_ALONE // 8)
    batch = torch.randn(size, job.tile_px, job.tile_px, 3, device=job.device).permute(0, 3, 1, 2)
    with torch.inference_mode(), torch.autocast("cuda", enabled=on_gpu):
        network(batch).cpu()
        start = time.perf_counter()
        for _ in range(rounds):
            network(batch).cpu()
    return {"tiles": size * rounds, "seconds": time.perf_counter() - start}


def tuned(job: SimpleNamespace) -> dict:
    """histomark's engine alone on tiles in memory, and how close the stored features are to timm's."""
    from histomark.features.encoder import load_encoder
    from histomark.features.engine import Engine
    from histomark.slides.blocks import read_tiles
    from histomark.slides.slide import open_slide

    coords, size = stored_grid(job)
    with open_slide(job.slide) as slide:
        block = next(read_tiles(slide, coords[:16], size, job.tile_px))
    with Engine(load_encoder(job.encoder), job.tile_px, job.device) as engine:
        list(engine.encode([block] * (engine.lanes * engine.batch // 16 + 1)))
        rounds = 1000 if job.device != "cpu" else CPU_TILES_ALONE * engine.lanes // 32
        start = time.perf_counter()
        count = sum(len(index) for index, _ in engine.encode([block] * rounds))
        seconds = time.perf_counter() - start
    network = plain_network(job)
    mean, std = (torch.tensor(network.pretrained_cfg[name]) for name in ("mean", "std"))
    images = ((torch.from_numpy(block.pixels) / 255 - mean) / std).permute(0, 3, 1, 2).contiguous()
    with torch.inference_mode(), h5py.File(job.features) as file:
        stored = torch.from_numpy(file["features"][:16][block.index])
        cosine = torch.cosine_similarity(network(images.to(job.device)).cpu().double(), stored.double())
    return {"tiles": count, "seconds": seconds, "cosine": cosine.min().item()}


if __name__ == "__main__":
    contender = {function.__name__: function for function in (loop, lazyslide, plain, tuned)}[sys.argv[1]]
    print(json.dumps(contender(SimpleNamespace(**json.loads(Path(sys.argv[2]).read_text())))))
